// Places the flame graph's boxes, and paints those that are in sight.

/** @import { Flame, Label } from './types.js' */
import { boxColor } from './colors.js';

export const ROW_PIXELS = 18;

/**
 * @typedef {object} Box
 * @property {Label} label
 * @property {string} caption
 * @property {number} depth
 * @property {number} own
 * @property {number} total
 * @property {number} samples
 * @property {boolean} inlined
 * @property {number} left From 0 to 1, like the width.
 * @property {number} width
 * @property {Box | null} parent
 * @property {Box | null} firstChild
 */

/** The boxes of each level, from the left. @param {Flame} flame */
export function layOut(flame) {
  /** @type {Box[][]} */
  const levels = [];
  const full = flame.boxes[flame.zoom.length][3] || 1;
  for (const [depth, label, own, total, samples, inlined, caption] of flame.boxes) {
    const level = (levels[depth] ??= []);
    const [parent, before] = [levels[depth - 1]?.at(-1) ?? null, level.at(-1)];
    const left = before && before.parent === parent ? before.left + before.width : (parent?.left ?? 0);
    const width = Math.min(total / full, 1);
    level.push({
      label: flame.labels[label],
      caption,
      depth,
      own,
      total,
      samples,
      inlined,
      left,
      width,
      parent,
      firstChild: null,
    });
    if (parent) parent.firstChild ??= level[level.length - 1];
  }
  return levels;
}

/** The functions from the top to `box`. @param {Box} box */
export function pathTo(box) {
  const path = [];
  for (let above = box; above.parent; above = above.parent) path.push(above.label.function);
  return path.reverse().join('.');
}

/** How many characters fit in `width` pixels. @param {HTMLCanvasElement} canvas @param {number} width */
export function cellsIn(canvas, width) {
  return Math.floor(width / pen(canvas).measureText('0').width);
}

/** @param {HTMLCanvasElement} canvas */
function pen(canvas) {
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
  const { fontSize, fontFamily } = getComputedStyle(canvas);
  return Object.assign(context, { font: `${fontSize} ${fontFamily}`, textBaseline: 'middle' });
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Box[][]} levels
 * @param {{width: number, height: number, top: number, zoomDepth: number, found: Set<number> | null,
 *   selected: Box | null, hovered: Box | null}} sight
 */
export function paint(canvas, levels, { width, height, top, zoomDepth, found, selected, hovered }) {
  Object.assign(canvas, { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = pen(canvas);
  context.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  const [text, faintText, match] = ['--text', '--faint', '--match'].map((name) => style.getPropertyValue(name));
  const isDark = document.documentElement.dataset.theme === 'dark';
  const snap = (/** @type {number} */ share) => Math.round(share * width * devicePixelRatio) / devicePixelRatio;
  /** @param {Box} box @returns {[number, number, number, number]} */
  const rectangle = (box) => {
    const [x, span] = [snap(box.left), snap(box.left + box.width) - snap(box.left)];
    return [x, box.depth * ROW_PIXELS - top, span > 2 ? span - 1 : Math.max(span, 1), ROW_PIXELS - 1];
  };
  for (const box of levels.slice(Math.floor(top / ROW_PIXELS), Math.ceil((top + height) / ROW_PIXELS)).flat()) {
    const [x, y, span, rise] = rectangle(box);
    const isMatch = found?.has(box.label.function ?? -1);
    const isFaint = !isMatch && (box.depth < zoomDepth || found !== null);
    context.fillStyle = isMatch ? match : boxColor(box.label, isDark, isFaint);
    context.fillRect(x, y, span, rise);
    context.fillStyle = isFaint ? faintText : text;
    if (box.caption) context.fillText(box.caption, x + 3, y + ROW_PIXELS / 2, span - 4);
  }
  context.strokeStyle = text;
  for (const [box, line] of /** @type {const} */ ([
    [hovered, 1],
    [selected, 2],
  ])) {
    if (!box) continue;
    const [x, y, span, rise] = rectangle(box);
    context.lineWidth = line;
    context.strokeRect(x + line / 2, y + line / 2, Math.max(span - line, 0), rise - line);
  }
}
