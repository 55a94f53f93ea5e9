"""Tells a site's stand-in for a missing picture from a real one."""
