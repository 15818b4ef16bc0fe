// The summary: findings, what ran and what was measured, and where the selected samples lie.

/** @import { Entry, Overview, View } from './types.js' */
import { follow } from './api.js';
import { el, fill } from './dom.js';
import { costCells, detailCell, metricTitle, nameCell, nothingHere } from './format.js';
import { go, scope, state, toggleFilter } from './state.js';

/** Sets `commands` in a message as code, and lets no line break within an --option. @param {string} message */
export function prose(message) {
  return message.split(/(`[^`]+`|(?<=\s)--?[a-z][a-z-]{0,24})/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part.startsWith('`') ? el('code', {}, part.slice(1, -1)) : el('span', 'option', part);
  });
}

/** @param {[string, string][]} lines */
export function facts(lines) {
  const pair = (/** @type {[string, string]} */ [label, value]) => [
    el('dt', label.startsWith(' ') ? 'part' : '', label.trim().replace(/:$/, '')),
    el('dd', value.startsWith('not available') ? 'hint' : '', ...prose(value)),
  ];
  return el('dl', 'facts', ...lines.flatMap(pair));
}

/** @param {string} key @param {string} title @param {number} limit */
function topList(key, title, limit) {
  const [heading, list] = [el('h2'), el('div', `top top-${key}`)];
  /** @param {Entry} entry */
  const open = (entry) => {
    if (entry.filter) toggleFilter(entry.filter);
    else if (entry.function !== null)
      go({ view: 'bottom-up', group: key, fn: `${entry.function}`, up: [`${entry.function}`] });
  };
  const load = follow('table', ({ rows, whole }) => {
    const entries = rows.flatMap((row) => ('more' in row || !row.own.amount ? [] : [row]));
    const items = entries.map((it) =>
      el(
        'button',
        { className: 'row', onclick: () => open(it) },
        ...costCells(it.own.amount, whole),
        nameCell(it),
        detailCell(it),
      ),
    );
    fill(heading, `${title} by ${metricTitle(state.metric).replace(/^[A-Z][a-z]/, (it) => it.toLowerCase())}`);
    fill(list, ...items, !whole && nothingHere());
  });
  const update = () =>
    load({ scope: scope(), key, limit, sort: 'own', search: key === 'function' ? state.search : '' });
  return { element: el('section', {}, heading, list), update };
}

/** @param {Overview} overview @returns {View} */
export function summaryView(overview) {
  const findings = overview.findings.map(({ id, message }) =>
    el('li', {}, el('span', {}, ...prose(message)), el('code', 'hint', id)),
  );
  const sections = overview.sections.map(({ title, lines, table }) => {
    const [heading = '', remark] = title.split(/(?:: | (?=\())(.*)/);
    return el(
      'section',
      {},
      el('h2', {}, heading, !!remark && el('small', {}, ' ', ...prose(remark))),
      facts(lines),
      !!table && el('pre', {}, table),
    );
  });
  const lists = [topList('function', 'Functions', 15), topList('module', 'Modules', 6)];
  const element = el(
    'div',
    { id: 'summary', tabIndex: -1 },
    findings.length > 0 && el('section', 'findings', el('h2', {}, 'Findings'), el('ul', {}, ...findings)),
    el('div', {}, ...sections),
    el('div', {}, ...lists.map((list) => list.element)),
  );
  return { element, update: () => lists.forEach((list) => list.update()) };
}
