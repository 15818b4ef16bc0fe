// The flame graph, with the callers on top. The server sends the boxes that are a pixel wide at this zoom.

/** @import { Box } from './flame-paint.js' */
/** @import { Flame, View } from './types.js' */
import { follow } from './api.js';
import { swatch } from './colors.js';
import { button, clamp, el, fill, hideTip, onKeys, showTip, styled } from './dom.js';
import { ROW_PIXELS, cellsIn, layOut, paint, pathTo } from './flame-paint.js';
import { amount, count, detailCell, nothingHere, percent } from './format.js';
import { go, parsePath, scope, selectFunction, selectedFunction, state } from './state.js';

const LEGEND_MODULES = 6;
/** How many callers stay in sight above the box that is zoomed to. */
const CALLERS_IN_SIGHT = 4;

/** @returns {View} */
export function flameView() {
  const canvas = el('canvas');
  const sheet = el('div', 'sheet', canvas);
  const after = el('div');
  const scroller = el(
    'div',
    { className: 'flame', tabIndex: 0, role: 'application', ariaLabel: 'Flame graph' },
    sheet,
    after,
  );
  const invert = el('input', { type: 'checkbox', onchange: () => go({ inverted: invert.checked, zoom: '' }) });
  const reset = button('Reset zoom', () => go({ zoom: '' }), 'Esc');
  const [extent, matches, legend] = [
    el('span', { id: 'extent' }),
    el('span', { id: 'matches' }),
    el('span', 'legend clip'),
  ];
  const inverter = el('label', { title: 'The sampled functions on top, with their callers below' }, invert, 'Invert');
  const element = el('div', { id: 'flame' }, el('div', 'bar', inverter, reset, extent, matches, legend), scroller);

  /** @type {Flame | null} */
  let flame = null;
  /** @type {Box[][]} */
  let levels = [];
  /** @type {Box | null} */
  let selected = null;
  /** @type {Box | null} */
  let hovered = null;
  /** @type {Set<number> | null} */
  let found = null;
  const isSearching = () => state.search.trim() !== '';
  const zoomed = () => levels[flame?.zoom.length ?? 0]?.[0];

  function draw() {
    const height = Math.min(scroller.clientHeight, levels.length * ROW_PIXELS);
    const top = Math.min(Math.round(scroller.scrollTop), levels.length * ROW_PIXELS - height);
    const sight = { width: sheet.clientWidth, height, top, zoomDepth: flame?.zoom.length ?? 0, selected, hovered };
    paint(canvas, levels, { ...sight, found: isSearching() ? found : null });
  }

  /** @param {Box | null | undefined} box */
  function select(box) {
    if (!box) return;
    selected = box;
    const y = box.depth * ROW_PIXELS;
    scroller.scrollTop = clamp(scroller.scrollTop, y + 2 * ROW_PIXELS - scroller.clientHeight, y - ROW_PIXELS);
    selectFunction(box.label.function);
  }

  /** @param {Box | null | undefined} box */
  function zoomTo(box) {
    if (box && (box.label.function !== null || !box.parent))
      go({ zoom: pathTo(box), fn: `${box.label.function ?? ''}` });
  }

  const load = follow('flame', (answer) => {
    const hasMoved = answer.zoom.join() !== flame?.zoom.join();
    [flame, levels, hovered] = [answer, answer.whole ? layOut(answer) : [], null];
    const boxes = levels.slice(answer.zoom.length).flat();
    const same = boxes.filter((box) => box.label.function !== null && box.label.function === selectedFunction());
    selected = same.sort((a, b) => b.total - a.total)[0] ?? null;
    styled(sheet, { height: `${levels.length * ROW_PIXELS}px` });
    fill(
      after,
      !answer.whole && nothingHere(),
      answer.goes_deeper && el('p', 'note', 'These stacks go deeper. Zoom to a low box to follow them.'),
    );
    if (hasMoved) scroller.scrollTop = (answer.zoom.length - CALLERS_IN_SIGHT) * ROW_PIXELS;
    const total = zoomed()?.total ?? 0;
    fill(
      extent,
      answer.zoom.length
        ? `${amount(total)}, ${percent(total, answer.whole)} of ${amount(answer.whole)}`
        : amount(total),
    );
    const code = boxes
      .filter(({ label }) => label.kind === 'user' || label.kind === 'kernel')
      .sort((a, b) => b.own - a.own);
    const modules = [...new Map(code.map(({ label }) => [label.detail, label])).values()].slice(0, LEGEND_MODULES);
    fill(legend, ...modules.map((label) => el('span', {}, swatch(label), label.detail)));
    hideTip();
    draw();
  });

  const search = follow('search', ({ functions, total, whole }) => {
    found = new Set(functions);
    const who = functions.length === 1 ? '1 function matches' : `${count(functions.length)} functions match`;
    fill(
      matches,
      functions.length ? `${who}: ${amount(total.amount)}, ${percent(total.amount, whole)}` : 'No function matches',
    );
    draw();
  });

  /** @param {MouseEvent} event */
  function boxAt(event) {
    const { left, top, width } = sheet.getBoundingClientRect();
    const x = (event.clientX - left) / width;
    return (
      levels[Math.floor((event.clientY - top) / ROW_PIXELS)]?.find(
        (box) => box.left <= x && x < box.left + box.width,
      ) ?? null
    );
  }

  /** @param {Box} box */
  function details(box) {
    const cost = (/** @type {number} */ value) => `${amount(value)} (${percent(value, flame?.whole ?? 0)})`;
    const own = !state.inverted && box.own > 0 && `self ${cost(box.own)}`;
    return [cost(box.total), own, box.samples > 0 && `${count(box.samples)} samples`, box.inlined && 'inlined']
      .filter(Boolean)
      .join(' · ');
  }

  canvas.onmousemove = (event) => {
    const box = boxAt(event);
    if (box) showTip(event, el('div', 'name', box.label.name), detailCell(box.label), el('div', {}, details(box)));
    else hideTip();
    if (box === hovered) return;
    hovered = box;
    canvas.style.cursor = box ? 'pointer' : '';
    draw();
  };
  canvas.onmouseleave = () => {
    hovered = null;
    hideTip();
    draw();
  };
  canvas.onclick = (event) => zoomTo(boxAt(event));
  scroller.onscroll = draw;

  /** @param {(box: Box) => Box | null | undefined} step */
  const walk = (step) => () => select(selected ? step(selected) : zoomed());
  /** @param {number} offset */
  const sideways = (offset) => walk((box) => levels[box.depth][levels[box.depth].indexOf(box) + offset]);
  onKeys(scroller, {
    ArrowUp: walk((box) => box.parent),
    ArrowDown: walk((box) => box.firstChild),
    ArrowLeft: sideways(-1),
    ArrowRight: sideways(1),
    Enter: () => zoomTo(selected),
    Backspace: () => zoomTo(zoomed()?.parent),
    Escape: () => go({ zoom: '' }),
    n: () => {
      const all = levels.flat().filter((box) => isSearching() && found?.has(box.label.function ?? -1));
      all.sort((a, b) => b.total - a.total);
      select(all[(all.findIndex((box) => box === selected) + 1) % all.length]);
    },
  });

  function update() {
    const width = sheet.clientWidth;
    if (element.hidden || !width) return;
    invert.checked = state.inverted;
    reset.disabled = !state.zoom;
    matches.hidden = !isSearching();
    if (selected) scroller.ariaLabel = `Flame graph: ${selected.label.name}, ${details(selected)}`;
    load({
      scope: scope(),
      inverted: state.inverted,
      zoom: parsePath(state.zoom),
      width,
      cells: cellsIn(canvas, width),
    });
    if (isSearching()) search({ scope: scope(), text: state.search });
    draw();
  }
  new ResizeObserver(update).observe(scroller);
  return { element, update, keyTarget: scroller };
}
