"""Small tools for asyncio: doing calls in groups, and stopping tasks."""
