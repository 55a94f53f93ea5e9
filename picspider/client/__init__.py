"""Lets other programs call the gateway. It does not import Scrapy."""

from picspider.client.asynchronous import AsyncClient
from picspider.client.blocking import Client
from picspider.client.protocol import GatewayError, Submission
from picspider.contract.batches import Batch

__all__ = ["AsyncClient", "Batch", "Client", "GatewayError", "Submission"]
