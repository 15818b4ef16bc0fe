// The bar that says which samples count: the metric, the filters and their pickers, and the search field.

/** @import { Entry, Overview } from './types.js' */
import { follow } from './api.js';
import { button, byId, clamp, el, fill, menu, styled } from './dom.js';
import { costCells, count, detailCell, metricTitle, nameCell } from './format.js';
import { adjust, filtersBesides, go, negated, scope, state, toggleFilter, watch } from './state.js';

const PICKER_ROWS = 300;

export function clearFilters() {
  go({ filter: [], time: '' });
}

/** @param {string} key */
export function keyTitle(key) {
  return key === 'cpu' ? 'CPU' : key[0].toUpperCase() + key.slice(1).replace('-', ' ');
}

/** @param {Overview} overview */
export function startFilters(overview) {
  const metric = menu(
    'Metric',
    overview.metrics.map(({ name }) => [name, metricTitle(name)]),
    (metric) => go({ metric }),
  );
  const keys = [...['host', 'rank'].filter((key) => overview.varying.includes(key)), 'process', 'thread', 'module'];
  const openPicker = startPicker();
  const pickers = keys.map((key) => {
    const opener = el('button', { id: `pick-${key}`, className: 'opener', ariaHasPopup: 'dialog' }, keyTitle(key));
    opener.onclick = () => openPicker(key, opener);
    return opener;
  });
  const chips = el('span', { id: 'chips' });
  const fold = el('input', { type: 'checkbox', onchange: () => go({ fold: fold.checked }) });
  const search = el('input', { id: 'search', type: 'search', placeholder: 'Search  /', ariaLabel: 'Search' });
  search.spellcheck = false;
  search.oninput = () => adjust({ search: search.value });
  const foldLabel = el('label', { title: 'Charge inlined functions to their callers (i)' }, fold, 'Fold inlined');
  fill(byId('filters'), metric, ...pickers, chips, foldLabel, search);

  watch(() => {
    metric.value = state.metric;
    fold.checked = state.fold;
    if (search.value !== state.search) search.value = state.search;
    const all = state.filter.map((filter) => chip(filter, () => toggleFilter(filter)));
    if (state.time) all.unshift(chip(`time=${state.time}`, () => go({ time: '' })));
    fill(chips, ...all, all.length > 1 && el('button', { className: 'quiet', onclick: clearFilters }, 'Remove all'));
  });
}

/** @param {string} text @param {() => void} onclick */
function chip(text, onclick) {
  return el('button', { className: 'chip', title: `Remove ${text}`, onclick }, el('span', 'clip', text));
}

/** @returns {(key: string, below: HTMLElement) => void} Opens the list of a key's values. */
function startPicker() {
  const picker = byId('picker');
  const search = el('input', { type: 'search', placeholder: 'Find', ariaLabel: 'Find', spellcheck: false });
  const list = el('div', 'choices');
  let key = '';
  /** @type {[HTMLInputElement, string][]} */
  let checks = [];
  const tick = () => checks.forEach(([check, filter]) => (check.checked = state.filter.includes(filter)));

  /** @param {Entry} entry @param {number} whole */
  function choice(entry, whole) {
    const { filter } = entry;
    if (filter === null) return null;
    const check = el('input', { type: 'checkbox', onchange: () => toggleFilter(filter) });
    checks.push([check, filter]);
    const hide = button('Hide', () => toggleFilter(negated(filter)), 'Drop its samples');
    return el('label', 'row', check, nameCell(entry), detailCell(entry), ...costCells(entry.own.amount, whole), hide);
  }

  const load = follow('table', ({ rows, whole }) => {
    checks = [];
    const items = rows.map((row) =>
      'more' in row ? el('p', 'note', `${count(row.more)} more; type to find them`) : choice(row, whole),
    );
    fill(list, ...items, !checks.length && el('p', 'note', 'Nothing matches.'));
    tick();
  });
  const update = () => {
    if (!picker.matches(':popover-open')) return;
    tick();
    load({
      scope: { ...scope(), filters: filtersBesides(key) },
      key,
      search: search.value,
      sort: 'own',
      limit: PICKER_ROWS,
    });
  };
  search.oninput = update;
  picker.onkeydown = (event) => {
    if (event.key !== 'ArrowDown' && event.key !== 'ArrowUp') return;
    event.preventDefault();
    const fields = [...picker.querySelectorAll('input')];
    const index = fields.findIndex((field) => field === event.target) + (event.key === 'ArrowDown' ? 1 : -1);
    fields[clamp(index, 0, fields.length - 1)].focus();
  };
  fill(picker, search, list);
  watch(update);

  return (wanted, below) => {
    if (wanted !== key) fill(list);
    key = wanted;
    search.value = '';
    const { left, bottom } = below.getBoundingClientRect();
    styled(picker, { left: `${left}px`, top: `${bottom + 4}px` }).showPopover();
    search.focus();
    update();
  };
}
