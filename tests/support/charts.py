"""Reads what a chart on the dashboard shows, and works it with the mouse."""

from tests.support.daemon import eventually


class Chart:
    def __init__(self, page, title):
        self._page = page
        self.card = page.get_by_role("region", name=title, exact=True)
        self.frame = self.card.locator(".frame")

    def read(self, expression):
        """Of plotly's element `plot`, once it has been drawn."""
        self.card.locator(".scatterlayer .trace").first.wait_for(state="attached")
        return self.card.locator(".plot").evaluate(f"plot => {expression}")

    def xs(self):
        return self.read("plot.data[0].x")

    def range(self):
        return self.read("plot.layout.xaxis.range")

    def shaded(self):
        return self.read("plot.layout.shapes.filter(s => s.type == 'rect').map(s => [s.x0, s.x1])")

    def wait_until(self, condition):
        eventually(lambda: condition(self), lambda: f"the chart, which shows {self.range()}")

    def top_of(self, step):
        """The place in the frame of a spike at this step."""
        left = self.read(f"plot._fullLayout.xaxis._offset + plot._fullLayout.xaxis.d2p({step})")
        return {"x": left, "y": 45}

    def drag(self, start, end):
        """Between two shares of its width."""
        self.read("null")
        box = self.frame.bounding_box()
        y = box["y"] + box["height"] / 2
        self._page.mouse.move(box["x"] + start * box["width"], y)
        self._page.mouse.down()
        self._page.mouse.move(box["x"] + end * box["width"], y, steps=4)
        self._page.mouse.up()
