// The bottom-up and top-down trees. The server sends the rows that the open paths make visible.

/** @import { Entry, Overview, Rest, View } from './types.js' */
import { ask, follow } from './api.js';
import { button, clamp, el, fill, menu, onKeys, styled } from './dom.js';
import { keyTitle } from './filters.js';
import { amount, costCells, count, detailCell, nameCell, nothingHere } from './format.js';
import { adjust, go, parsePath, scope, selectFunction, selectedFunction, state, toggleFilter } from './state.js';

/** @typedef {{row: Entry | Rest, parent: string, path: string, element: HTMLElement}} Item */

const TOP_ROWS = 150;
const CHILDREN_IN_SIGHT = 5;
const PAGE_ROWS = 20;
/** Deeper trees shift to the left, so that the current row stays in sight. */
const LEVELS_IN_SIGHT = 24;

/** @param {string} path @param {string} start */
const leadsThrough = (path, start) => `${path}.`.startsWith(`${start}.`);

/** @param {'up' | 'down'} direction @param {Overview} overview @returns {View} */
export function treeView(direction, overview) {
  const isUp = direction === 'up';
  const sortName = /** @type {const} */ (`${direction}Sort`);
  const keys = ['function', 'module', 'source-file', 'source-line', 'process', 'thread', 'cpu'];
  keys.push(...overview.varying.filter((key) => !keys.includes(key)));
  const key = () => (isUp && keys.includes(state.group) ? state.group : 'function');
  const sortColumn = () => state[sortName].match(/own|total|name|detail/)?.[0] ?? 'own';

  const grouping = menu(
    'Group by',
    keys.map((it) => [it, keyTitle(it)]),
    (group) => go({ group }),
  );
  const titles = { own: 'Self', total: 'Total', name: 'Function', detail: 'Module' };
  const headers = Object.entries(titles).map(([column, title]) => {
    const onclick = () => adjust({ [sortName]: state[sortName] === column ? `-${column}` : column });
    return el('button', { className: `sort-${column}`, role: 'columnheader', name: column, onclick }, title);
  });
  const body = el('div', { role: 'rowgroup' });
  const grid = el(
    'div',
    { className: 'tree', role: 'treegrid', tabIndex: 0 },
    el('div', { className: 'row head', role: 'row' }, ...headers),
    body,
  );
  const total = el('span');
  const hot = button('Open hot path', openHotPath, 'From the selected row (h)');
  const close = button('Close all', () => setOpen([]));
  const element = el(
    'div',
    { id: isUp ? 'bottom-up' : 'top-down' },
    el('div', 'bar', isUp && grouping, hot, close, total),
    grid,
  );

  /** @type {Item[]} */
  let items = [];
  /** The current row's path. It outlasts the rows. */
  let cursor = '';
  /** @type {string[]} */
  const more = [];
  /** @type {Set<number>} */
  let found = new Set();
  const current = () => items.find((item) => item.path === cursor);
  const functionOf = (/** @type {Item | undefined} */ item) => (item && 'name' in item.row ? item.row.function : null);

  /** @param {string[]} paths */
  function setOpen(paths) {
    const isImplied = (/** @type {string} */ path) =>
      paths.some((other) => other !== path && leadsThrough(other, path));
    adjust({ [direction]: [...new Set(paths)].filter((path) => path && !isImplied(path)) });
  }

  /** @param {Item} item */
  function toggle({ row, path, parent }) {
    if ('more' in row) {
      more.push(parent);
      update();
    } else if (row.open !== null) {
      setOpen(
        row.open ? [...state[direction].filter((it) => !leadsThrough(it, path)), parent] : [...state[direction], path],
      );
    }
  }

  function openHotPath() {
    const from = functionOf(current()) === null ? '' : cursor;
    ask('hot-path', { scope: scope(), inverted: isUp, path: parsePath(from) }, (path) => {
      cursor = path.join('.');
      selectFunction(path.at(-1) ?? null);
      setOpen([...state[direction], cursor]);
    });
  }

  /** @param {Item | undefined} item */
  function activate(item) {
    if (!item) return;
    if ('more' in item.row || item.row.kind === 'missing') toggle(item);
    else if (item.row.filter) toggleFilter(item.row.filter);
    else if (item.row.kind === 'group') toggle(item);
    else go({ view: 'source', fn: `${item.row.function}` });
  }

  function showCursor() {
    body.querySelector('[aria-selected]')?.removeAttribute('aria-selected');
    const item = current();
    if (!item) return;
    item.element.ariaSelected = 'true';
    grid.setAttribute('aria-activedescendant', item.element.id);
    const shift = Number(body.style.getPropertyValue('--shift'));
    styled(body, { '--shift': clamp(shift, item.row.depth - LEVELS_IN_SIGHT, Math.max(item.row.depth - 4, 0)) });
    item.element.scrollIntoView({ block: 'nearest' });
  }

  /** @param {Item | undefined} item */
  function moveTo(item) {
    if (!item) return;
    cursor = item.path;
    showCursor();
    selectFunction(functionOf(item));
  }

  /** @param {Entry | Rest} row @param {number} whole */
  function rowElement(row, whole) {
    const indented = (/** @type {(Node | false)[]} */ ...cells) =>
      styled(el('span', 'indented', el('i', 'twist'), ...cells), { '--depth': row.depth });
    if ('more' in row) return el('div', 'row rest', indented(el('span', {}, `${count(row.more)} more`)));
    const costs = [...costCells(row.own.amount, whole), ...costCells(row.total?.amount ?? 0, whole)];
    const cells = [...costs, indented(nameCell(row), row.inlined && el('span', 'tag', 'inlined')), detailCell(row)];
    for (const cell of cells) cell.role = 'gridcell';
    return el('div', { className: 'row', ariaExpanded: row.open === null ? null : String(row.open) }, ...cells);
  }

  function markMatches() {
    for (const item of items)
      item.element.classList.toggle('match', state.search.trim() !== '' && found.has(functionOf(item) ?? -1));
  }

  const load = follow('table', ({ rows, whole }) => {
    /** @type {string[]} */
    const above = [];
    const wasAt = items.findIndex((item) => item.path === cursor && 'more' in item.row);
    items = rows.map((row, index) => {
      const parent = above[row.depth - 1] ?? '';
      const path = (above[row.depth] =
        (parent && `${parent}.`) + ('more' in row ? 'more' : (row.function ?? row.filter ?? row.name)));
      const item = { row, parent, path, element: rowElement(row, whole) };
      Object.assign(item.element, { id: `${direction}-${index}`, role: 'row', ariaLevel: row.depth + 1 });
      item.element.onclick = (event) => {
        moveTo(item);
        if ('more' in row || /** @type {Element} */ (event.target).matches('.twist')) toggle(item);
      };
      item.element.ondblclick = (event) => /** @type {Element} */ (event.target).matches('.twist') || activate(item);
      return item;
    });
    fill(
      body,
      ...items.map((item) => item.element),
      !rows.length && (whole ? el('p', 'note', 'Nothing matches the search.') : nothingHere()),
    );
    fill(total, amount(whole));
    if (wasAt >= 0) cursor = items[wasAt]?.path ?? '';
    else if (selectedFunction() !== null && functionOf(current()) !== selectedFunction()) {
      const same = items.filter((item) => functionOf(item) === selectedFunction());
      cursor = same.sort((a, b) => a.row.depth - b.row.depth)[0]?.path ?? '';
    }
    // What an open row holds is what was asked for, and lies below it.
    const inside = items.filter((item) => cursor && item.parent === cursor);
    inside.slice(0, CHILDREN_IN_SIGHT).at(-1)?.element.scrollIntoView({ block: 'nearest' });
    showCursor();
    markMatches();
  });
  const search = follow('search', ({ functions }) => {
    found = new Set(functions);
    markMatches();
  });

  /** @param {number} offset */
  const step = (offset) => () =>
    moveTo(items[clamp(items.findIndex((item) => item.path === cursor) + offset, 0, items.length - 1)]);
  /** @param {boolean} open @param {(item: Item) => void} otherwise */
  const turn = (open, otherwise) => () => {
    const item = current();
    if (!item) moveTo(items[0]);
    else if ('more' in item.row ? open : item.row.open === !open) toggle(item);
    else otherwise(item);
  };
  onKeys(grid, {
    ArrowUp: step(-1),
    ArrowDown: step(1),
    PageUp: step(-PAGE_ROWS),
    PageDown: step(PAGE_ROWS),
    Home: step(-Infinity),
    End: step(Infinity),
    ArrowLeft: turn(false, (item) => moveTo(items.find((other) => other.path === item.parent))),
    ArrowRight: turn(true, (item) => moveTo(items.find((other) => other.parent === item.path))),
    Enter: () => activate(current()),
    h: () => hot.click(),
  });

  function update() {
    const [isTree, reversed] = [key() === 'function', state[sortName].startsWith('-')];
    grouping.value = key();
    hot.hidden = close.hidden = !isTree;
    fill(headers[2], keyTitle(key()));
    fill(headers[3], isTree ? 'Module' : ['process', 'thread'].includes(key()) && 'ID');
    for (const header of headers) {
      const isDescending = ['own', 'total'].includes(header.name) !== reversed;
      header.ariaSort = header.name !== sortColumn() ? null : isDescending ? 'descending' : 'ascending';
    }
    const list = isUp ? { key: key(), search: state.search } : {};
    const paths = { open: state[direction].map(parsePath), more: more.map(parsePath) };
    load({ scope: scope(), limit: TOP_ROWS, sort: sortColumn(), reversed, ...list, ...paths });
    if (!isUp && state.search.trim()) search({ scope: scope(), text: state.search });
    markMatches();
  }
  return { element, update, keyTarget: grid };
}
