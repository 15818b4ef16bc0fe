// The timeline: a lane for each thread, with marks and pauses. Dragging selects the range that all views keep to.

/** @import { Lane, Overview, Timeline } from './types.js' */
import { follow } from './api.js';
import { button, byId, clamp, el, fill, hideTip, menu, onKeys, showTip, styled } from './dom.js';
import { keyTitle } from './filters.js';
import { amount, count, detailCell, nameCell, percent, seconds } from './format.js';
import { adjust, filtersBesides, go, negated, scope, state, toggleFilter, watch } from './state.js';
import { chart, decimals, peak, ticks } from './timeline-paint.js';

/** @typedef {[from: number, to: number]} Span In seconds. */

const BUCKET_PIXELS = 2;
/** A shorter drag is a click. */
const MIN_DRAG_PIXELS = 4;
/** @type {Record<string, string>} */
const LAYER_TITLES = { cpu: 'running', preempted: 'preempted', blocked: 'blocked', event: 'events' };

/** @param {Overview} overview */
export function startTimeline(overview) {
  const end = Math.max(overview.elapsed_ns / 1e9, 1e-6);
  const keys = ['thread', 'process', 'cpu', ...overview.varying.filter((key) => key !== 'process')];
  const laneKey = () => (keys.includes(state.lanes) ? state.lanes : keys.includes('rank') ? 'rank' : 'thread');

  const keyMenu = menu(
    'Lanes',
    keys.map((key) => [key, `By ${key === 'cpu' ? keyTitle(key) : key}`]),
    (lanes) => go({ lanes }),
  );
  const zoomIn = button('+', () => go({ window: state.time }), 'Zoom to the range (+)');
  const zoomOut = button('−', () => go({ window: '' }), 'Show the whole run (-)');
  const [axis, marks, allLane] = [el('div', 'axis'), el('div', 'marks'), el('div', 'lane all')];
  const [range, notes] = [el('div', 'range'), el('div', 'notes')];
  const overlay = el('div', 'overlay', notes, range);
  const lanes = el('div', { id: 'lanes', tabIndex: 0, role: 'group', ariaLabel: 'Lanes' });
  const splitter = el('div', 'splitter');
  const head = el('div', 'lane head', el('div', 'tools', keyMenu, zoomIn, zoomOut), axis);
  const markLane = overview.marks.length > 0 && el('div', 'lane', el('span', 'title hint', 'Marks'), marks);
  const timeline = fill(byId('timeline'), head, markLane, allLane, lanes, overlay, splitter);

  /** @type {Timeline | null} */
  let data = null;

  /** @param {string} text @returns {Span | null} */
  function parse(text) {
    const [from, to] = text.split(':');
    const span = /** @type {Span} */ ([Number(from), Math.min(Number(to || end), end)]);
    return text && span[0] >= 0 && span[0] < span[1] ? span : null;
  }
  const shown = () => parse(state.window) ?? /** @type {Span} */ ([0, end]);
  const length = () => shown()[1] - shown()[0];
  const place = (/** @type {number} */ time) => `${100 * clamp((time - shown()[0]) / length(), 0, 1)}%`;
  /** @param {HTMLElement} element @param {Span} span */
  const stretch = (element, [from, to]) => styled(element, { left: place(from), right: `calc(100% - ${place(to)})` });
  /** No finer than a pixel. @param {Span} span */
  const spell = (span) => span.map((time) => Number(time.toFixed(decimals(length() / 1000)))).join(':');
  /** @param {MouseEvent} event */
  function timeAt(event) {
    const { left, width } = overlay.getBoundingClientRect();
    return shown()[0] + length() * clamp((event.clientX - left) / width, 0, 1);
  }

  function drawAxis() {
    const tick = (/** @type {{time: number, text: string}} */ it) =>
      styled(el('span', {}, it.text), { left: place(it.time) });
    fill(axis, ...ticks(...shown(), overlay.clientWidth / 110).map(tick));
    const spans = overview.marks.map(({ time_ns, label }, index) => {
      const span = /** @type {Span} */ ([time_ns / 1e9, (overview.marks[index + 1]?.time_ns ?? end * 1e9) / 1e9]);
      return { label, span };
    });
    const visible = spans.filter(({ span }) => span[1] >= shown()[0] && span[0] < shown()[1]);
    const flag = (/** @type {{label: string, span: Span}} */ { label, span }) => {
      const select = () => parse(span.join(':')) && go({ time: span.join(':') });
      return stretch(
        button(label, select, `${label}, at ${seconds(span[0] * 1e9)}. Click to select up to the next mark.`),
        span,
      );
    };
    fill(marks, ...visible.map(flag));
    const lines = visible
      .filter(({ span }) => span[0] >= shown()[0])
      .map(({ span }) => styled(el('i', 'mark'), { left: place(span[0]) }));
    const pauses = overview.pauses.map(([from, to]) => stretch(el('i', 'pause', 'paused'), [from / 1e9, to / 1e9]));
    fill(notes, ...pauses, ...lines);
  }

  /** @param {Span | null} span */
  function drawRange(span) {
    range.hidden = !span;
    if (span) fill(stretch(range, span), el('span', {}, seconds((span[1] - span[0]) * 1e9)));
  }

  function markChosenLanes() {
    const hasChoice = state.filter.some((filter) => filter.startsWith(`${laneKey()}=`));
    data?.lanes.forEach(({ filter }, index) => {
      const isChosen = state.filter.includes(filter ?? '');
      lanes.children[index].classList.toggle(
        'off',
        state.filter.includes(negated(filter ?? '')) || (hasChoice && !isChosen),
      );
      lanes.children[index].children[0].ariaPressed = String(isChosen);
    });
  }

  const load = follow('timeline', (answer) => {
    data = answer;
    const { layers, bucket_ns } = answer;
    const [width, isTime] = [(length() * 1e9) / bucket_ns, layers[0] !== 'event'];
    const isSerial = isTime && (laneKey() === 'thread' || (laneKey() === 'cpu' && layers.length === 1));
    const full = isSerial ? bucket_ns : Math.max(...answer.lanes.map((lane) => peak(lane.amounts)));
    const isSummed = (/** @type {string} */ layer) =>
      !isTime || layer === state.metric || (state.metric === 'wait' && layer !== 'cpu');
    /** @param {Lane} lane */
    const laneRow = (lane) => {
      const total = lane.totals.reduce((sum, part, layer) => sum + (isSummed(layers[layer]) ? part : 0), 0);
      const onclick = () => lane.filter && toggleFilter(lane.filter);
      const title = el(
        'button',
        { className: 'title', onclick },
        nameCell(lane),
        detailCell(lane),
        el('span', 'figure', amount(total)),
      );
      return el('div', 'lane', title, chart(lane.amounts, layers, full, width));
    };
    const rest =
      answer.lanes_left_out > 0 &&
      el('p', 'note', `${count(answer.lanes_left_out)} more with less time; filter to see them`);
    fill(lanes, ...answer.lanes.map(laneRow), rest);
    const summed = answer.all.filter((_, layer) => isSummed(layers[layer]));
    const legend =
      layers.length > 1 &&
      el('span', 'legend', ...layers.map((it) => el('span', {}, el('i', `swatch ${it}`), LAYER_TITLES[it])));
    const [most, unit] = state.metric === 'cpu' ? [overview.most_busy_cpus, 'CPUs'] : [Infinity, 'threads'];
    const scale = isTime && el('span', 'figure', `peak ${Math.min(peak(summed) / bucket_ns, most).toFixed(1)} ${unit}`);
    fill(
      allLane,
      el('div', 'title', el('span', 'name', 'All'), scale, legend),
      chart(summed, layers.filter(isSummed), peak(summed), width),
    );
    markChosenLanes();
  });

  /** @param {MouseEvent} event */
  function describe(event) {
    const row = /** @type {Element} */ (event.target).closest('svg')?.parentElement;
    if (!row || !data) return hideTip();
    const { layers, from_ns, bucket_ns } = data;
    const lane = data.lanes[[...lanes.children].indexOf(row)];
    const bucket = Math.floor((timeAt(event) * 1e9 - from_ns) / bucket_ns);
    const parts = (lane?.amounts ?? data.all).map((layer, index) => {
      const value = layer[bucket] ?? 0;
      const figure =
        layers[index] === 'event'
          ? count(value)
          : lane && laneKey() === 'thread'
            ? percent(value, bucket_ns)
            : (value / bucket_ns).toFixed(1);
      return `${figure} ${LAYER_TITLES[layers[index]]}`;
    });
    const time = `${timeAt(event).toFixed(decimals(length() / 1000))} s`;
    showTip(
      event,
      el('b', {}, lane ? `${lane.name} ${lane.detail}` : 'All'),
      el('div', {}, [time, ...parts].join(' · ')),
    );
  }

  /** Where the drag started, or the far edge of the range whose near edge it moves. @type {number | null} */
  let anchor = null;
  /** @param {MouseEvent} event */
  const isNear = (event, /** @type {number} */ time) =>
    (Math.abs(timeAt(event) - time) / length()) * overlay.clientWidth < MIN_DRAG_PIXELS;
  /** @param {MouseEvent} event @param {number} other @returns {Span} */
  const spanTo = (event, other) => [Math.min(other, timeAt(event)), Math.max(other, timeAt(event))];
  const edgeNear = (/** @type {MouseEvent} */ event) =>
    parse(state.time)?.findIndex((time) => isNear(event, time)) ?? -1;
  timeline.onpointerdown = (event) => {
    if (event.button !== 0 || !(/** @type {Element} */ (event.target).closest('svg, .axis'))) return;
    anchor = parse(state.time)?.[1 - edgeNear(event)] ?? timeAt(event);
    timeline.setPointerCapture(event.pointerId);
    hideTip();
  };
  timeline.onpointermove = (event) => {
    if (anchor !== null) return drawRange(spanTo(event, anchor));
    timeline.classList.toggle('at-edge', edgeNear(event) >= 0);
    describe(event);
  };
  timeline.onpointerup = (event) => {
    if (anchor !== null) go({ time: isNear(event, anchor) ? '' : spell(spanTo(event, anchor)) });
  };
  timeline.onlostpointercapture = () => {
    anchor = null;
    drawRange(parse(state.time));
  };
  timeline.onpointerleave = hideTip;
  splitter.onpointerdown = (event) => splitter.setPointerCapture(event.pointerId);
  splitter.onpointermove = (event) => {
    if (!splitter.hasPointerCapture(event.pointerId)) return;
    styled(lanes, {
      'max-height': `${clamp(event.clientY - lanes.getBoundingClientRect().top, 0, innerHeight * 0.7)}px`,
    });
  };

  /** @param {number} direction */
  const move = (direction) => (/** @type {KeyboardEvent} */ event) => {
    const [step, span] = [length() / 20, parse(state.time)];
    if (!span) return go({ time: spell([shown()[0], shown()[0] + 2 * step]) });
    const shift = clamp(
      direction * step,
      event.shiftKey ? Math.min(0, span[0] + step - span[1]) : -span[0],
      end - span[1],
    );
    adjust({ time: spell([span[0] + (event.shiftKey ? 0 : shift), span[1] + shift]) });
  };
  onKeys(timeline, {
    ArrowLeft: move(-1),
    ArrowRight: move(1),
    Escape: () => go({ time: '' }),
    '+': () => zoomIn.click(),
    '-': () => zoomOut.click(),
  });

  let drawnAxis = '';
  function update() {
    keyMenu.value = laneKey();
    zoomIn.disabled = !state.time || state.time === state.window;
    zoomOut.disabled = !state.window;
    const axisShape = `${state.window} ${overlay.clientWidth}`;
    if (axisShape !== drawnAxis) drawAxis();
    drawnAxis = axisShape;
    drawRange(parse(state.time));
    markChosenLanes();
    // The lanes that the filters leave out stay, faintly, so that they can be chosen.
    const lanesScope = { ...scope(), filters: filtersBesides(laneKey()), time: '' };
    const buckets = Math.max(1, Math.round(overlay.clientWidth / BUCKET_PIXELS));
    load({ scope: lanesScope, key: laneKey(), window: parse(state.window) ? state.window : '', buckets });
  }
  watch(update);
  addEventListener('resize', update);
}
