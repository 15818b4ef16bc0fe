// The selected function's source beside its assembly. Choosing a line in one shows it in the other.

/** @import { Assembly, Line, Source, View } from './types.js' */
import { follow } from './api.js';
import { clamp, el, fill, onKeys } from './dom.js';
import { amount, count, nameCell, nothingHere, shareCell } from './format.js';
import { go, scope, selectFunction, selectedFunction, state } from './state.js';
import { prose } from './summary.js';

/** @typedef {{place: string, line: Line, element: HTMLElement}} Row `place` is the file and line. */

const LISTED_FUNCTIONS = 100;

/**
 * The heading stays in sight: a pane opens at its hottest line, far below a warning that the lines may be wrong.
 * @param {string} title @param {string} detail @param {string | null} warning @param {Row[]} rows
 */
function section(title, detail, warning, rows) {
  const name = el('h3', { title }, el('span', 'name clip', title), el('span', 'hint clip', detail));
  const heading = el('div', 'heading', name, warning !== null && el('p', 'warning', ...prose(warning)));
  const element = el('section', {}, heading);
  for (const row of rows) element.append(row.element);
  return element;
}

/** @param {Line} line @param {string | null} file @param {number} whole @param {HTMLElement[]} cells @returns {Row} */
function codeRow(line, file, whole, ...cells) {
  const title = line.total.amount ? `self ${amount(line.own.amount)}, total ${amount(line.total.amount)}` : '';
  const element = el(
    'div',
    { className: 'row', title },
    shareCell(line.own.amount, whole),
    shareCell(line.total.amount, whole),
    ...cells,
  );
  return { place: line.line === null ? '' : `${file}:${line.line}`, line, element };
}

/** @param {Source} source */
function sourceRows({ files, whole }) {
  /** @type {Row[]} */
  const rows = [];
  const content = files.map(({ file, found_at, warning, lines }) => {
    const made = lines.map((line, index) => {
      const row = codeRow(line, file, whole, el('span', 'number', `${line.line ?? ''}`), el('code', {}, line.text));
      row.element.classList.toggle('after-gap', index > 0 && line.line !== (lines[index - 1].line ?? 0) + 1);
      return row;
    });
    rows.push(...made);
    const path = found_at ?? file ?? 'No line information';
    const cut = path.lastIndexOf('/') + 1;
    return section(path.slice(cut), path.slice(0, cut), warning, made);
  });
  return { rows, content };
}

/** @param {Assembly} assembly */
function assemblyRows({ runs, runs_left_out, whole }) {
  /** @type {Row[]} */
  const rows = [];
  const content = runs.map((run) => {
    const made = run.instructions.map((it, index) => {
      const [, mnemonic, operands] = it.text?.match(/^(\S*)(.*)$/) ?? [];
      const line = el('span', 'number', it.line !== run.instructions[index - 1]?.line && `${it.line ?? ''}`);
      const code = el('code', {}, el('span', 'hint', `${it.address}  `), el('span', 'mnemonic', mnemonic), operands);
      const row = codeRow(it, it.file, whole, line, code);
      row.element.classList.toggle('after-gap', it.follows_gap);
      return row;
    });
    rows.push(...made);
    return section(run.function, run.module, run.problem, made);
  });
  return {
    rows,
    content: [
      ...content,
      runs_left_out > 0 && el('p', 'note', `It is inlined in ${count(runs_left_out)} cooler places too.`),
    ],
  };
}

/** @param {string} title @param {(row: Row) => void} onChoice */
function pane(title, onChoice) {
  const head = el(
    'div',
    'row head',
    ...['Self', 'Total', 'Line'].map((it) => el('span', 'figure', it)),
    el('span', {}, title),
  );
  const body = el('div', 'listing');
  const element = el(
    'div',
    { id: `${title.toLowerCase()}-pane`, className: 'pane', tabIndex: 0, role: 'group', ariaLabel: title },
    head,
    body,
  );
  /** @type {Row[]} */
  let rows = [];
  /** @type {Row | undefined} */
  let current;
  const byHeat = (/** @type {Row[]} */ some) => some.toSorted((a, b) => b.line.total.amount - a.line.total.amount);
  /** @param {Row | undefined} row @param {ScrollLogicalPosition} [block] */
  const choose = (row, block = 'nearest') => {
    if (!row) return;
    current?.element.removeAttribute('aria-selected');
    current = row;
    row.element.ariaSelected = 'true';
    row.element.scrollIntoView({ block });
    onChoice(row);
  };
  const step = (/** @type {number} */ offset) => () =>
    choose(rows[clamp(rows.findIndex((row) => row === current) + offset, 0, rows.length - 1)]);
  const chooseNextHottest = () => {
    const hot = byHeat(rows.filter((row) => row.line.total.amount > 0));
    choose(hot[(hot.findIndex((row) => row === current) + 1) % hot.length], 'center');
  };
  onKeys(element, { ArrowUp: step(-1), ArrowDown: step(1), h: chooseNextHottest });
  return {
    element,
    chooseNextHottest,
    /** @param {{rows: Row[], content: (Node | false)[]}} made */
    show(made) {
      [rows, current] = [made.rows, undefined];
      for (const row of rows) row.element.onclick = () => choose(row);
      fill(body, ...made.content, !rows.length && el('p', 'note', 'This function is in none of the selected samples.'));
      byHeat(rows)[0]?.element.scrollIntoView({ block: 'center' });
    },
    /** Marks the rows of a line. @param {string} place @param {boolean} scroll */
    link(place, scroll) {
      const linked = new Set(rows.filter((row) => place && row.place === place));
      for (const row of rows) row.element.classList.toggle('linked', linked.has(row));
      if (!scroll) return;
      current?.element.removeAttribute('aria-selected');
      byHeat([...linked])[0]?.element.scrollIntoView({ block: 'center' });
    },
  };
}

/** @returns {View} */
export function codeView() {
  let place = '';
  /** @param {number} from */
  const linkFrom = (from) => (/** @type {Row} */ row) => {
    place = row.place;
    panes.forEach((it, index) => it.link(place, index !== from));
  };
  /** @type {ReturnType<typeof pane>[]} */
  const panes = [pane('Source', linkFrom(0)), pane('Assembly', linkFrom(1))];
  const list = el('div');
  const functions = el(
    'nav',
    { className: 'pane', ariaLabel: 'Functions' },
    el('div', 'row head', el('span', 'figure', 'Self'), 'Function'),
    list,
  );
  const element = el('div', { id: 'source' }, functions, ...panes.map((it) => it.element));
  onKeys(element, { ArrowLeft: () => panes[0].element.focus(), ArrowRight: () => panes[1].element.focus() });

  /** @type {number | undefined} */
  let hottest;
  const loadList = follow('table', ({ rows, whole }) => {
    const entries = rows.flatMap((row) => ('more' in row || row.function === null ? [] : [row]));
    const items = entries.map((it) =>
      el(
        'button',
        { className: 'row', value: `${it.function}`, onclick: () => go({ fn: `${it.function}` }) },
        shareCell(it.own.amount, whole),
        nameCell(it),
      ),
    );
    fill(list, ...items, !whole && nothingHere());
    hottest = entries[0]?.function ?? undefined;
    if (!element.hidden) update();
  });
  const loadSource = follow('source', (source) => {
    panes[0].show(sourceRows(source));
    panes[0].chooseNextHottest();
  });
  const loadAssembly = follow('assembly', (assembly) => {
    panes[1].show(assemblyRows(assembly));
    panes[1].link(place, true);
  });

  function update() {
    loadList({ scope: scope(), key: 'function', sort: 'own', limit: LISTED_FUNCTIONS, search: state.search });
    for (const item of list.querySelectorAll('button')) item.ariaCurrent = String(item.value === state.fn);
    if (selectedFunction() === null) return void (hottest !== undefined && selectFunction(hottest));
    const question = { scope: scope(), function: selectedFunction() };
    loadSource(question);
    loadAssembly(question);
  }
  return { element, update, keyTarget: panes[0].element };
}
