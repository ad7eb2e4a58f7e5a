// How the map is coloured: by class, by doubt or by split.

import { classNumbers, hueOf, textOf } from "./labels.js";
import { model } from "./model.js";
import { SPLITS } from "./words.js";

const GREY = "oklch(0.58 0.01 250 / 0.7)";
const DOUBTS = [["Sure", 10, "oklch(0.8 0.05 230 / 0.7)"], ["Some doubt", 30, "oklch(0.82 0.15 90)"], ["Doubtful", 50, "oklch(0.7 0.18 55)"], ["Very doubtful", 101, "oklch(0.55 0.21 20)"]];
const LISTED = 30;

/**
 * Each gives the `legend`, a `kindOf` each point, which is a position in that, and whether a point is `faint`.
 * `only` is a position in the legend to pick out.
 */
export const COLOURINGS = {
  class: ({ sets, codes, splits }, only) => {
    const numbers = classNumbers();
    const sizes = new Map(model.state.classes.map((each) => [each.number, each.count]));
    const shownAs = (set) => (set.includes(numbers[only]) ? numbers[only] : set.toSorted((one, other) => sizes.get(one) - sizes.get(other))[0]);
    const kinds = sets.map((set) => numbers.indexOf(shownAs(set))); // of several labels, the rarest
    const legend = numbers.map((number, position) => ({ text: textOf([number]), colour: `oklch(${[0.63, 0.7, 0.52][number % 3]} 0.16 ${hueOf(number)})`, hidden: position >= LISTED, named: numbers.length <= LISTED }));
    const kindOf = (point) => (kinds[codes[point]] >= 0 ? kinds[codes[point]] : numbers.length);
    return { legend: [...legend, { text: "No class", colour: GREY }], kindOf, faint: (point) => !splits[point], note: "Pale points are predictions." };
  },
  doubt: ({ doubt }) => ({
    legend: DOUBTS.map(([text, , colour]) => ({ text, colour })),
    kindOf: (point) => DOUBTS.findIndex(([, below]) => doubt[point] < below),
    note: "The doubt in a label, or else in a prediction.",
  }),
  split: ({ splits }) => ({
    legend: [
      { text: "Unlabelled", colour: GREY },
      ...Object.entries(SPLITS).map(([split, text], position) =>
        ({ text, colour: `oklch(0.63 0.17 ${[255, 150, 45][position]})`, hidden: position > 0 && !model.state.splits.includes(split) })),
    ],
    kindOf: (point) => splits[point],
  }),
};

/** As the four bytes of a pixel. */
export function bytesOf(colours) {
  const context = new OffscreenCanvas(colours.length, 1).getContext("2d");
  colours.forEach((colour, position) => ((context.fillStyle = colour), context.fillRect(position, 0, 1, 1)));
  return new Uint32Array(context.getImageData(0, 0, colours.length, 1).data.buffer);
}
