// Makes elements. Strings always become text nodes, so a name can never be markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {string | Partial<HTMLElementTagNameMap[T]>} [properties] A string is the class.
 * @param {...Child} children
 */
export function el(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === 'string' ? { className: properties } : properties);
  return fill(element, ...children);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {...Child} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.filter((child) => typeof child === 'string' || child instanceof Node));
  return element;
}

/**
 * @template {HTMLElement} E
 * @param {E} element
 * @param {Record<string, string | number>} styles
 */
export function styled(element, styles) {
  for (const [name, value] of Object.entries(styles)) element.style.setProperty(name, String(value));
  return element;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} text @param {() => void} onclick @param {string} [title] */
export function button(text, onclick, title = '') {
  return el('button', { onclick, title }, text);
}

/** @param {string} name @param {[value: string, text: string][]} options @param {(value: string) => void} choose */
export function menu(name, options, choose) {
  const items = options.map(([value, text]) => el('option', { value }, text));
  const select = el('select', { ariaLabel: name, title: name, onchange: () => choose(select.value) }, ...items);
  return select;
}

/**
 * Runs the action for a key that was pressed without Ctrl, Alt or Meta, outside a field.
 * @param {HTMLElement} element
 * @param {Record<string, (event: KeyboardEvent) => void>} actions
 */
export function onKeys(element, actions) {
  element.addEventListener('keydown', (event) => {
    const target = /** @type {Element} */ (event.target);
    const isTaken = target.matches('input[type=search], select') || (event.key === 'Enter' && target.matches('button'));
    if (event.defaultPrevented || event.ctrlKey || event.altKey || event.metaKey || isTaken) return;
    if (!Object.hasOwn(actions, event.key) || (event.key === 'Escape' && document.querySelector(':popover-open')))
      return;
    event.preventDefault();
    actions[event.key](event);
  });
}

/** @param {MouseEvent} event @param {...Child} content */
export function showTip(event, ...content) {
  const tip = fill(byId('tip'), ...content);
  tip.hidden = false;
  const left = Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 8);
  const below = event.clientY + 18;
  const top = below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8;
  styled(tip, { translate: `${Math.max(left, 0)}px ${top}px` });
}

export function hideTip() {
  byId('tip').hidden = true;
}

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.max(low, Math.min(value, high));
}
