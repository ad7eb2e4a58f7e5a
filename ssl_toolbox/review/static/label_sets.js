// Several labels an image. A set is its names joined by ";", or "none".

import { DROP } from "./model.js";

const NONE = "none";
export const labelsOf = (text) => ([null, NONE, DROP].includes(text) ? [] : text.split(";"));

/** A change starts from what the tile shows: its answer, or else what is proposed for it. */
const shownOn = (tile) => labelsOf(tile.answered ? tile.label : (tile.proposal ?? tile.label));

export const sharedLabels = (tiles) => shownOn(tiles[0]).filter((label) => tiles.every((tile) => shownOn(tile).includes(label)));

/** Gives the answers that remove a label if all the tiles have it, and otherwise add it. */
export function toggling(tiles) {
  const [shared, sets] = [sharedLabels(tiles), tiles.map(shownOn)];
  return (label) =>
    tiles.map((tile, n) => {
      const others = sets[n].filter((each) => each !== label);
      return [tile, (shared.includes(label) ? others : [...others, label]).join(";") || NONE];
    });
}
