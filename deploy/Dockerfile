# Build from the root of the checkout: docker build -f deploy/Dockerfile -t picspider .
FROM python:3.11-slim-bookworm

# Without the fonts, a screenshot has boxes in place of Chinese, Japanese, Korean and emoji.
RUN apt-get update \
    && apt-get install -y --no-install-recommends chromium-headless-shell redis-server tini \
        fonts-noto-cjk fonts-noto-color-emoji fonts-noto-core \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/picspider
COPY requirements.txt .
RUN pip install --no-cache-dir --no-deps -r requirements.txt
COPY pyproject.toml README.md LICENSE ./
COPY picspider picspider
# Editable, so that an egg deployed to scrapyd comes before this copy.
RUN pip install --no-cache-dir --no-deps -e . && python -m compileall -q picspider
COPY deploy/scrapyd.conf /etc/scrapyd/scrapyd.conf

RUN useradd --create-home --home-dir /data picspider
USER picspider
WORKDIR /data
VOLUME /data
EXPOSE 9001
# Chromium leaves processes that need a parent to collect them.
ENTRYPOINT ["tini", "--"]
CMD ["picspider", "serve", "--host", "0.0.0.0"]
