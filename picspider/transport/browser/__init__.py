"""Renders pages in Chromium.

The browser opens no connection to a site. Its requests are paused and fetched by our own client
(interceptor.py), and what can't be paused goes through a local proxy (forwarder.py). So the guard,
the proxies and the limits are the same as for any other task.

A page starts in handler.py, which takes a context from chromium.py and gives it to render.py. That
loads it, waits (settling.py, own_data.py, page.js), takes its steps (actions.py) and reads it
(reading.py, tools.js, markup.js).
"""
