"""Groups what is wrong by cause."""
