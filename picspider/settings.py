"""Sets every default, in one place. docs/settings.md says what each one means."""

import os

from picspider.config.settings_file import settings_in_file
from picspider.version import __version__

# --- What operators set. Each of these is also read from the environment. ---

SPIDER_MODULES = ["picspider.spiders"]

REDIS_URL = ""  # The one that `serve` started for this output folder, else 127.0.0.1:6379.
REDIS_START_URLS_KEY = "%(name)s:start_urls"
REDIS_START_URLS_AS_SET = False
REDIS_START_URLS_AS_ZSET = False
MAX_IDLE_TIME_BEFORE_CLOSE = 0
PICSPIDER_LEASE_SECONDS = 30
PICSPIDER_LOOKAHEAD = 0
PICSPIDER_STALL_SECONDS = 600
PICSPIDER_TASK_SECONDS = 900
PICSPIDER_FAILURES_KEPT = 100_000
PICSPIDER_FAILURE_BYTES = 64 * 1024 * 1024
PICSPIDER_BATCHES_KEPT = 10_000
PICSPIDER_FETCH_COUNT_BYTES = 32 * 1024 * 1024
PICSPIDER_BLOOM_CAPACITY = 10_000_000

PICSPIDER_OUTPUT = "output"
PICSPIDER_STORE = "{output}/save"
PICSPIDER_BACKUP = "{output}/backup"
PICSPIDER_RESULTS = "{output}/results"
PICSPIDER_INDEX = "{output}/index"
PICSPIDER_DATASETS = "{output}/datasets"
PICSPIDER_SINK = ""

PICSPIDER_PUBLIC_URL = ""
PICSPIDER_TOKEN = ""
PICSPIDER_TRUSTED_CLIENTS = ""
PICSPIDER_REPLY_SECONDS = 60
PICSPIDER_BODY_SECONDS = 30
PICSPIDER_CALLBACK_SECRET = ""

USER_AGENT = f"Mozilla/5.0 (compatible; picspider/{__version__})"
CONCURRENT_REQUESTS = 2048
CONCURRENT_REQUESTS_PER_DOMAIN = 16
DOWNLOAD_DELAY = 0
DOWNLOAD_TIMEOUT = 30
DOWNLOAD_MAXSIZE = 64 * 1024 * 1024
DOWNLOAD_VERIFY_CERTIFICATES = True
PICSPIDER_UNVERIFIED_HOSTS = ""
PICSPIDER_LEGACY_TLS_HOSTS = ""
RETRY_ENABLED = True
RETRY_TIMES = 2
RETRY_HTTP_CODES = "408,429,500,502,503,504,522,524"
PICSPIDER_HOST_PATIENCE_SECONDS = 900
ROBOTSTXT_OBEY = False
PICSPIDER_OBEY_NOAI = False
PICSPIDER_ALLOW_NETWORKS = ""
PICSPIDER_HOST_RATES = ""
PICSPIDER_NAMESERVERS = ""
PICSPIDER_DNS_SECONDS = 60

PICSPIDER_PROXIES = ""
PICSPIDER_PROXY_REQUIRED = False
PICSPIDER_PROXY_REFRESH_SECONDS = 60
PICSPIDER_PROXY_BAN_STATUSES = "403"
PICSPIDER_PROXY_NEW_CONNECTION = False
PICSPIDER_PROXY_WAIT_SECONDS = 0

PICSPIDER_MAX_PIXELS = 250_000_000
PICSPIDER_MIN_SIDE = ""  # 3 in shards, and 0 anywhere else.
PICSPIDER_MIN_AREA = 0
PICSPIDER_MAX_AREA = 0
PICSPIDER_MAX_ASPECT_RATIO = 0
PICSPIDER_PLACEHOLDER_HASHES = ""
PICSPIDER_KEEP_PLACEHOLDERS = False

PICSPIDER_BROWSER = ""
PICSPIDER_BROWSER_PAGES = 8
PICSPIDER_BROWSER_RENEW_AFTER = 200
PICSPIDER_PAGE_MEMORY = 1024 * 1024 * 1024
PICSPIDER_SETTLE_SECONDS = 5

LOG_LEVEL = "INFO"
LOGSTATS_INTERVAL = 30

_environment = {name: os.environ[name] for name in dir() if name.isupper() and name in os.environ}

# --- How the project is put together. ---

BOT_NAME = "picspider"
SPIDER_LOADER_CLASS = "picspider.spiders.loader.ProjectSpiderLoader"
ASYNCIO_EVENT_LOOP = "uvloop.Loop"

DOWNLOADER = "picspider.transport.downloader.DirectDownloader"
DOWNLOAD_HANDLERS = {
    "http": "picspider.transport.handler.HttpDownloadHandler",
    "https": "picspider.transport.handler.HttpDownloadHandler",
}
DOWNLOADER_MIDDLEWARES = {
    "picspider.middlewares.delivery.DeliveryMiddleware": 100,
    "picspider.middlewares.skip_stored.SkipStoredMiddleware": 200,
    "picspider.middlewares.fallback.FallbackMiddleware": 390,
    "picspider.middlewares.unescape.UnescapeMiddleware": 400,
    "picspider.middlewares.retry.RetryMiddleware": 500,
    "picspider.middlewares.host_health.HostHealthMiddleware": 600,
    "picspider.middlewares.proxy.ProxyMiddleware": 750,
    "picspider.middlewares.robots.RobotsMiddleware": 780,
    "picspider.middlewares.cookies.CookieMiddleware": 900,
    "picspider.middlewares.send_once.SendOnceMiddleware": 950,
}
ITEM_PIPELINES = {
    "picspider.pipelines.check.PictureCheckPipeline": 100,
    "picspider.pipelines.storage.ImageStoragePipeline": 700,
    "picspider.pipelines.storage.LocalBackupPipeline": 750,
    "picspider.pipelines.screenshot.ScreenshotPipeline": 760,
    "picspider.pipelines.dedup.BloomDedupPipeline": 800,
    "picspider.pipelines.export.JsonExportPipeline": 1000,
}

# Ours stand in for Scrapy's built-in components. That removes those that are wrong for tasks from
# strangers (file: URLs, a shared cookie jar, retries that repeat a POST), and it lets
# `-s ITEM_PIPELINES=...` add a pipeline without removing the one that writes the records.
DOWNLOAD_HANDLERS_BASE = dict(DOWNLOAD_HANDLERS)
DOWNLOADER_MIDDLEWARES_BASE = dict(DOWNLOADER_MIDDLEWARES)
ITEM_PIPELINES_BASE = dict(ITEM_PIPELINES)
SPIDER_MIDDLEWARES_BASE: dict[str, int] = {}
EXTENSIONS_BASE = {
    "scrapy.extensions.closespider.CloseSpider": 0,
    "picspider.transport.stats.RunStats": 0,
    "scrapy.extensions.logcount.LogCount": 0,
    "scrapy.extensions.feedexport.FeedExporter": 0,
    "scrapy.extensions.memusage.MemoryUsage": 0,
    "picspider.worker.logs.ProgressLog": 0,
}
TELNETCONSOLE_ENABLED = False
REMOTE_CONTROL_ENABLED = False
DEFAULT_REQUEST_HEADERS: dict[str, str] = {}

# A task's own request passes no scheduler, since the queue hands out only what can start now.
SCHEDULER = "picspider.worker.scheduler.FifoScheduler"
ITEM_PROCESSOR = "picspider.pipelines.chain.PipelineChain"
SCRAPER_SLOT_MAX_ACTIVE_SIZE = 2**62
CONCURRENT_ITEMS = 1
WARN_ON_GENERATOR_RETURN_VALUE = False

LOG_FORMAT = "%(asctime)s [%(name)s] %(levelname)s: %(message)s"
LOG_DATEFORMAT = "%Y-%m-%d %H:%M:%S"
LOG_FORMATTER = "picspider.worker.logs.QuietLogFormatter"
LOG_VERSIONS: list[str] = []
STATS_CLASS = "picspider.transport.stats.FastStatsCollector"
STATS_DUMP = True
FEED_EXPORT_ENCODING = "utf-8"

# Last, so that a file may hold any Scrapy setting, and can't displace the `_BASE` ones.
globals().update(settings_in_file() | _environment)
