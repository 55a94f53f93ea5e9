"""Reading a page's markup: its pictures, and whether its scripts add anything."""
