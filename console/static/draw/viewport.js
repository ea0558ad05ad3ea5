// A drawing that can be dragged and zoomed, by pointer or keyboard.

import { h } from "../dom.js";
import { redraw } from "../live.js";

const [STEP, CLOSEST] = [1.5, 40];
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Viewport {
  #zoom = 1;
  #centre = [0.5, 0.5];
  #box = null;

  /**
   * `box` is `[x, y, width, height]`. Styles can divide by `--zoom` to keep their size.
   * While `content` is the same object, moving costs nothing for its size.
   */
  draw({ kind, box, label, content, caption }) {
    if (box.join() !== this.#box)
      [this.#box, this.#zoom, this.#centre] = [box.join(), 1, [0.5, 0.5]];
    const size = [box[2] / this.#zoom, box[3] / this.#zoom];
    const corner = this.#centre.map(
      (share, axis) => box[axis] + share * box[axis + 2] - size[axis] / 2,
    );
    const drag = (event) => {
      if (!event.buttons) return;
      const pixels = event.currentTarget.getScreenCTM().a;
      this.#move(1, -event.movementX / pixels / box[2], -event.movementY / pixels / box[3]);
    };
    const closeIn = ({ clientX, clientY, currentTarget }) => {
      const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(
        currentTarget.getScreenCTM().inverse(),
      );
      this.#centre = [(x - box[0]) / box[2], (y - box[1]) / box[3]];
      this.#move(STEP ** 2);
    };
    const key = (event) => {
      const arrow = ARROWS[event.key]?.map((each) => each / this.#zoom / 8);
      const factor = { "+": STEP, "=": STEP, "-": 1 / STEP }[event.key];
      if (event.ctrlKey || event.metaKey || !(arrow || factor)) return;
      event.preventDefault();
      this.#move(factor ?? 1, ...(arrow ?? []));
    };
    const zoomer = (name, sign, factor) =>
      h("button", { type: "button", "aria-label": name, onclick: () => this.#move(factor) }, sign);
    const viewport = h(
      "div.viewport",
      h(
        "svg",
        {
          viewBox: [...corner, ...size].join(" "),
          "--zoom": this.#zoom,
          role: "img",
          "aria-label": label,
          tabindex: 0,
          onpointermove: drag,
          ondblclick: closeIn,
          onkeydown: key,
        },
        content,
      ),
      h("div.zoom", zoomer("Zoom in", "+", STEP), zoomer("Zoom out", "−", 1 / STEP)),
    );
    return h("figure", { class: kind }, viewport, h("figcaption", caption));
  }

  #move(factor, ...shift) {
    this.#zoom = clamp(this.#zoom * factor, 1, CLOSEST);
    const margin = 0.5 / this.#zoom;
    this.#centre = this.#centre.map((share, axis) =>
      clamp(share + (shift[axis] ?? 0), margin, 1 - margin),
    );
    redraw();
  }
}
