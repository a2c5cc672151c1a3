// Making elements. Text always goes in as text, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Show `text` in a node, or hide it if there is none. The same text is not announced again. */
export function showText(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}
