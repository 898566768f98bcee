// Zooming a chart by touch: one finger drags out a period, and two pinch it. uPlot follows only a mouse.

const LEAST_PX = 16;

/** `plotNow()` gives the plot, which is replaced at each redraw. Returns whether a finger is down. */
export function zoomByTouch(element, plotNow, onZoom) {
  const fingers = new Map(); // where each came down and where it is, in pixels from the plot's left
  const at = (event) => event.clientX - plotNow().over.getBoundingClientRect().left;
  const select = (left, width) => plotNow().setSelect({ left, width, top: 0, height: plotNow().over.clientHeight }, false);
  const within = (x) => Math.min(plotNow().over.clientWidth, Math.max(0, x));

  function end(event) {
    if (!fingers.has(event.pointerId)) return;
    const [plot, [first, second]] = [plotNow(), [...fingers.values()]];
    const timeAt = (x) => plot.posToVal(x, "x");
    fingers.clear();
    select(0, 0);
    if (event.type === "pointercancel") return;
    if (!second) {
      const ends = [first.from, first.to].map(within);
      if (Math.abs(first.to - first.from) >= LEAST_PX) onZoom(timeAt(Math.min(...ends)), timeAt(Math.max(...ends)));
    } else if (Math.min(Math.abs(second.from - first.from), Math.abs(second.to - first.to)) >= LEAST_PX) {
      // The two moments that were touched end up under the fingers.
      const scale = Math.abs((second.from - first.from) / (second.to - first.to));
      const moved = (x) => timeAt((first.from + second.from) / 2 + scale * (x - (first.to + second.to) / 2));
      onZoom(moved(0), moved(plot.over.clientWidth));
    }
  }

  element.toggleAttribute("data-zooms", true);
  element.addEventListener("pointerdown", (event) => {
    if (event.pointerType !== "touch" || !event.target.closest(".plot") || !plotNow()) return;
    fingers.set(event.pointerId, { from: at(event), to: at(event) });
    plotNow().setCursor({ left: within(at(event)), top: 10 });
  });
  element.addEventListener("pointermove", (event) => {
    const finger = fingers.get(event.pointerId);
    if (!finger) return;
    finger.to = at(event);
    const [from, to] = [finger.from, finger.to].map(within);
    select(Math.min(from, to), fingers.size > 1 ? 0 : Math.abs(to - from));
  });
  element.addEventListener("pointerup", end);
  element.addEventListener("pointercancel", end);
  return () => fingers.size > 0;
}
