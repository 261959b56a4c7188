import { h } from "./dom.js"

const CIRCLE = "M8 1.5a6.5 6.5 0 1 0 0 13a6.5 6.5 0 1 0 0-13z"

/** Each tone has a shape of its own, so that none is told by colour alone. */
const SHAPES = {
  good: `${CIRCLE}M5.2 8.2l2 2l3.6-4.1`,
  warn: "M8 1.8l6.7 12H1.3zM8 6.3v3.2M8 11.6v.1",
  bad: "M5.3 1.5h5.4l3.8 3.8v5.4l-3.8 3.8H5.3l-3.8-3.8V5.3zM5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  idle: `${CIRCLE}M8 4.6V8l2.2 1.5`,
  off: `${CIRCLE}M5.2 8h5.6`
}

/** It always stands beside words that say the same, so screen readers skip it. */
export const icon = (tone) =>
  h("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: SHAPES[tone] }))
