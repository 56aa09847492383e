"""What people declare: owners, tiers, aliases and curated edges."""
