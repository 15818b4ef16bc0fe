// A module has one hue everywhere. The hottest get those that differ most, and the kernel has its own.

/** @import { Label, Overview } from './types.js' */
import { el, styled } from './dom.js';

const HUES = [62, 165, 305, 115, 15, 205, 340, 90, 140, 38];
const KERNEL_HUE = 255;

/** @type {Map<string, number>} */
let ranks = new Map();

/** @param {Overview} overview */
export function learnModules(overview) {
  ranks = new Map([...new Set(overview.modules)].map((name, rank) => [name, rank]));
}

/** @param {Label} label */
function hue(label) {
  return label.kind === 'kernel' ? KERNEL_HUE : HUES[(ranks.get(label.detail) ?? 0) % HUES.length];
}

/** @param {Label} label */
export function swatch(label) {
  return styled(el('i', 'swatch'), { '--color': `oklch(0.72 0.12 ${hue(label)})` });
}

/**
 * A flame box's colour. Functions of one module differ a little, so that neighbours stay apart.
 * @param {Label} label @param {boolean} isDark @param {boolean} isFaint
 */
export function boxColor(label, isDark, isFaint) {
  const jitter = (Math.imul((label.function ?? 0) + 1, 0x9e3779b1) >>> 0) / 2 ** 32 - 0.5;
  const isCode = label.kind === 'user' || label.kind === 'kernel';
  const [plain, faint] = isDark ? [0.45, 0.3] : [0.85, 0.94];
  const lightness = isFaint ? faint : plain + jitter * 0.05;
  const chroma = !isCode ? 0 : isFaint ? 0.02 : isDark ? 0.07 : 0.085;
  return `oklch(${lightness} ${chroma} ${hue(label) + jitter * 20})`;
}
