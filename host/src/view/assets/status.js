// The bottom line: the selected function's whole name, and what can be done with it.

/** @import { Label } from './types.js' */
import { follow } from './api.js';
import { button, byId, el, fill } from './dom.js';
import { detailCell, nameCell } from './format.js';
import { go, negated, selectedFunction, state, watch } from './state.js';

/** @returns {Record<string, () => void>} The key of each action. */
export function startStatus() {
  /** @type {Label | null} */
  let label = null;
  const isCurrent = () => label?.function === selectedFunction();
  /** @param {(filter: string) => string} spell */
  const addFilter = (spell) => {
    if (isCurrent() && label?.filter) go({ filter: [...new Set([...state.filter, spell(label.filter)])] });
  };
  /** @type {[key: string, text: string, title: string, action: () => void][]} */
  const actions = [
    ['s', 'Source', 'Its source and assembly', () => go({ view: 'source' })],
    ['c', 'Callers', 'Its callers', () => go({ view: 'bottom-up', group: 'function', search: '', up: [state.fn] })],
    ['f', 'Focus', 'Keep only the stacks that hold it', () => addFilter(String)],
    ['x', 'Drop', 'Drop the stacks that hold it', () => addFilter(negated)],
  ];
  const buttons = actions.map(([key, text, title, action]) => button(text, action, `${title} (${key})`));
  buttons.push(button('Copy', () => navigator.clipboard.writeText(label?.name ?? ''), 'Copy its whole name'));

  const draw = () => {
    if (selectedFunction() === null)
      fill(byId('status'), el('span', 'hint', 'Select a function, or press ? for the keys'));
    else if (label && isCurrent())
      fill(byId('status'), nameCell(label), detailCell(label), ...(label.filter ? buttons : []));
  };
  const load = follow('function', (answer) => {
    label = answer;
    draw();
  });
  watch(() => {
    if (selectedFunction() !== null) load({ function: selectedFunction() });
    draw();
  });
  return Object.fromEntries(actions.map(([key, , , action]) => [key, action]));
}
