"""Rendering pages in Chromium.

The browser opens no connection to a site. Its requests are paused and fetched by our own client
(interceptor.py), and what can't be paused goes through a local proxy (forwarder.py). So the guard,
the proxies and the limits are the same as for any other task.
"""
