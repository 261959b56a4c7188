/**
 * Brings the document in line with a description of it, and touches only what differs. That is what keeps focus, the
 * selection and open sections through an update. A string always becomes a text node, never markup.
 */

const SVG = "http://www.w3.org/2000/svg"

/** The description that each node was last given. */
const described = new WeakMap()

/** Describes an element. The attribute `key` identifies it among its siblings; without one, its tag and order do. */
export const h = (tag, { key = "", ...attributes }, ...children) => ({ tag, key, attributes, children })

const describeText = (text) => ({ tag: "#text", key: "", text })

const create = (parent, { tag }) => {
  if (tag === "#text") return document.createTextNode("")
  return tag === "svg" || parent.namespaceURI === SVG ? document.createElementNS(SVG, tag) : document.createElement(tag)
}

const update = (node, description) => {
  const before = described.get(node)
  described.set(node, description)
  if (description.tag === "#text") {
    if (description.text !== before?.text) node.data = description.text
    return node
  }
  for (const name of Object.keys(before?.attributes ?? {})) {
    if (!(name in description.attributes)) node.removeAttribute(name)
  }
  for (const [name, value] of Object.entries(description.attributes)) {
    if (value !== before?.attributes[name]) node.setAttribute(name, value)
  }
  patch(node, description.children)
  return node
}

const isInUse = (node) => node.contains(document.activeElement) || node.contains(getSelection().anchorNode)

/** A node that is moved loses focus and selection, so the one that has them stays, and the others move around it. */
const arrange = (parent, nodes) => {
  if (nodes.every((node, index) => node === parent.childNodes[index])) return
  const fixed = nodes.find(isInUse) ?? nodes.find((node) => node.parentNode) ?? parent.appendChild(nodes[0])
  const at = nodes.indexOf(fixed)
  for (let index = at - 1; index >= 0; index--) {
    if (nodes[index].nextSibling !== nodes[index + 1]) nodes[index + 1].before(nodes[index])
  }
  for (let index = at + 1; index < nodes.length; index++) {
    if (nodes[index].previousSibling !== nodes[index - 1]) nodes[index - 1].after(nodes[index])
  }
}

const identityOf = ({ tag, key }) => `${tag} ${key}`

/** Gives `parent` these children: strings, results of `h`, or arrays of them. `false` and `undefined` are left out. */
export const patch = (parent, ...children) => {
  const unused = new Map()
  for (const node of parent.childNodes) {
    const identity = described.has(node) ? identityOf(described.get(node)) : undefined
    if (!unused.get(identity)?.push(node)) unused.set(identity, [node])
  }
  const nodes = children
    .flat(Number.POSITIVE_INFINITY)
    .filter(Boolean)
    .map((child) => (typeof child === "string" ? describeText(child) : child))
    .map((child) => update(unused.get(identityOf(child))?.shift() ?? create(parent, child), child))
  for (const node of [...unused.values()].flat()) node.remove()
  arrange(parent, nodes)
}
