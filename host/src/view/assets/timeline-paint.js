// The timeline's pictures: a lane's chart, and the ticks of the axis.

const SVG = 'http://www.w3.org/2000/svg';
/** A chart has this many steps of height. */
const STEPS = 40;

/** The highest stack of layers in any bucket. @param {number[][]} layers */
export function peak(layers) {
  return Math.max(0, ...(layers[0] ?? []).map((_, bucket) => layers.reduce((sum, layer) => sum + layer[bucket], 0)));
}

/**
 * A stacked area chart that stretches to its box.
 * @param {number[][]} layers The amounts by bucket, from the bottom.
 * @param {string[]} names The class of each layer.
 * @param {number} full The amount that reaches the top.
 * @param {number} width In buckets.
 */
export function chart(layers, names, full, width) {
  const svg = document.createElementNS(SVG, 'svg');
  svg.setAttribute('viewBox', `0 0 ${width} ${STEPS}`);
  svg.setAttribute('preserveAspectRatio', 'none');
  const tops = (layers[0] ?? []).map(() => 0);
  layers.forEach((layer, index) => {
    let [outline, last] = [`M0 ${STEPS}`, 0];
    layer.forEach((amount, bucket) => {
      tops[bucket] += amount;
      // The least activity must still show.
      const height = tops[bucket] && Math.max(2, Math.min(STEPS, Math.round((STEPS * tops[bucket]) / full)));
      if (height !== last) outline += `H${bucket}V${STEPS - height}`;
      last = height;
    });
    const path = document.createElementNS(SVG, 'path');
    path.setAttribute('d', `${outline}H${layer.length}V${STEPS}Z`);
    path.setAttribute('class', names[index]);
    svg.prepend(path);
  });
  return svg;
}

/**
 * Round times between `from` and `to`, about `wanted` of them.
 * @param {number} from @param {number} to In seconds.
 * @param {number} wanted
 */
export function ticks(from, to, wanted) {
  const rough = (to - from) / Math.max(wanted, 1);
  if (!(rough > 0)) return [];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.ceil(to / step) - first }, (_, index) => {
    const time = (first + index) * step;
    return { time, text: `${time.toFixed(decimals(step))} s` };
  });
}

/** How many decimals tell times apart that differ by `step` seconds. @param {number} step */
export function decimals(step) {
  return Math.max(0, Math.min(9, Math.ceil(-Math.log10(step) - 1e-9)));
}
