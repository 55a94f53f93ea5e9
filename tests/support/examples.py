"""Running the pipeline and spider examples of the docs."""

from PIL import Image

from tests.support.pictures import saved
from tests.support.processes import outcome


def check_pipeline_example(deployment, site, source, arguments):
    (deployment.folder / "brightness.py").write_text(source)
    gateway = deployment.serve(*arguments, PYTHONPATH=".")
    grey, black = (
        gateway.download(site.serve(f"/{shade}", saved(Image.new("L", (8, 8), shade), "PNG")))
        for shade in (128, 0)
    )
    assert (grey["data"]["brightness"], outcome(black)) == (128, (1006, "dropped"))
    assert len(deployment.files("save")) == 1


def check_title_spider(deployment, site, **settings):
    gateway = deployment.serve(spiders="title", **settings)
    deployment.push(site.serve("/", "<title>Birds</title>"), spider="title")
    assert deployment.wait_for_records(1, "title")[0]["data"]["title"] == "Birds"
    assert b'picspider_workers{spider="title"} 1' in gateway.get("/metrics").body
