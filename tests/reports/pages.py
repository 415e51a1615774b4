"""Reading the page."""

ROW = 18


def table(page, selector="#functions"):
    """The text of each row, with one space between cells."""
    return page.eval_on_selector_all(
        f"{selector} tbody tr",
        r"rows => rows.map(row => [...row.cells].map(it => it.title || it.textContent).join(' '))",
    )


def names(page):
    return [row.split()[-1] for row in table(page)]


def point(page, share, depth):
    """Of the flame graph."""
    return {
        "x": share * page.locator("#flame-canvas").bounding_box()["width"],
        "y": depth * ROW + 9,
    }


def box_at(page, share, depth):
    page.hover("#flame-canvas", position=point(page, share, depth))
    return page.inner_text("#tooltip").split("\n")[0], page.locator("#tooltip p").first.inner_text()


def color_at(page, share, depth):
    return page.eval_on_selector(
        "#flame-canvas",
        "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y - 8, 1, 1).data]",
        point(page, share, depth),
    )[:3]


def legend_color(page, words):
    style = page.locator("#legend li", has_text=words).locator(".swatch")
    return style.evaluate(r"it => getComputedStyle(it).backgroundColor.match(/\d+/g).map(Number)")
