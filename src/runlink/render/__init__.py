"""Answers as text, Markdown and Mermaid."""
