"""Makes the page to render: 40 images, 4 stylesheets, and 4 scripts that build its content."""

from pathlib import Path

from PIL import Image

# Only a browser that has run the scripts has this text.
PROOF = "built by 4 scripts"


def build(folder: Path) -> None:
    for number in range(40):
        Image.effect_noise((160, 120), 40).save(folder / f"{number}.jpg")
    for number in range(4):
        rules = (f".c{number}-{rule} {{ margin: {rule}px }}" for rule in range(500))
        (folder / f"{number}.css").write_text("\n".join(rules))
        (folder / f"{number}.js").write_text(f"""
            window.scripts = (window.scripts || 0) + 1;
            for (let row = 0; row < 50; row++) {{
                const paragraph = document.createElement("p");
                paragraph.textContent = `Row ${{row}} of script {number}`;
                document.body.append(paragraph);
            }}
            document.title = `built by ${{window.scripts}} scripts`;""")
    (folder / "page.html").write_text(
        "<!doctype html><html><head><title></title>"
        + "".join(f'<link rel="stylesheet" href="{number}.css">' for number in range(4))
        + "</head><body>"
        + "".join(f'<img src="{number}.jpg">' for number in range(40))
        + "".join(f'<script src="{number}.js"></script>' for number in range(4))
        + "</body></html>"
    )


def urls(port: int, numbers: range) -> list[str]:
    return [f"http://127.0.0.1:{port}/page.html?{number}" for number in numbers]


def build_mix(folder: Path, count: int) -> None:
    """Make a site whose every tenth page is scripted. The rest come whole, with a counter."""
    build(folder)
    scripted = (folder / "page.html").read_text()
    (folder / "counter.js").write_text("window.visits = [location.href, document.title];")
    for number in range(count):
        rows = "".join(f"<p>Row {row} of article {number}</p>" for row in range(200))
        plain = scripted.partition("<script")[0].replace("<title>", f"<title>Article {number}")
        plain += f'{rows}<script src="counter.js"></script></body></html>'
        (folder / f"mix-{number}.html").write_text(plain if number % 10 else scripted)
