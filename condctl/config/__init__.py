"""From files and specs to rules."""
