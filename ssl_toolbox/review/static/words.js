// What each view, group and finding is called, and what a view says above its grid and when it is empty.

const PUT_RIGHT = "Put the exceptions right, then accept the rest.";
const TICK_TO_DROP = "Tick those to drop, or keep one under its label.";
const BY_LABEL = "Grouped by label, or by the model's prediction.";
const AUDITED = "The audit runs when the review starts, and after each save.";

export const VIEWS = {
  suspects: { title: "Suspect labels", hint: `Grouped by what they seem to be. ${PUT_RIGHT}`, empty: ["No label looks wrong"] },
  disputed: {
    title: "Disputed",
    hint: `Annotators disagree on these. Grouped by consensus, with the votes for it. ${PUT_RIGHT}`,
    empty: ["No dispute is open", "Images on which annotators disagree would appear here."],
  },
  annotators: { title: "Annotators", hint: "Each one's votes against the likely truth, the most surely good first." },
  next: {
    title: "Label next",
    hint: `Grouped by the model's prediction. ${PUT_RIGHT}`,
    empty: ["No image is waiting for a label", "Each has one, or is a near copy of one that has. To add images, run fit again."],
  },
  unknown: {
    title: "Unknown images",
    hint: "These are unlike every class, or you passed over their prediction. Skip a group's exceptions, then make a class of it.",
    empty: ["No unknown images", "Unlabelled images that resemble none of your classes would appear here."],
  },
  duplicates: {
    title: "Duplicates",
    hint: "Accepting keeps one image of each group and drops the ticked copies. To keep another instead, give it a label.",
    empty: ["No duplicates to settle", "Near-identical images would appear here, with conflicting labels first."],
  },
  tests: {
    title: "Test labels",
    hint: "Grouped by what they seem to be. Each change moves the score, so tick only those that you are sure of.",
    empty: ["No validation or test label looks wrong", AUDITED],
  },
  leaks: {
    title: "Leaks",
    hint: "A test image is not scored while training has its near copy. Accepting drops the ticked copies.",
    empty: ["No leaks to settle", AUDITED],
  },
  outliers: { title: "Outliers", hint: `These may belong to no class. ${TICK_TO_DROP}`, empty: ["No outliers to settle", AUDITED] },
  flaws: { title: "Bad images", hint: `These are poor for their class. ${TICK_TO_DROP}`, empty: ["No bad images to settle", AUDITED] },
  answers: {
    title: "Your answers",
    hint: "Since the last save, newest first. Each is on disk, and can be changed or taken back.",
    empty: ["No answers since the last save", "Each answer you give is listed here until the model is saved."],
  },
  skipped: {
    title: "Skipped",
    hint: "Set aside, newest first. Their queues leave them out until you bring them back.",
    empty: ["Nothing is skipped", "Images that you skip or leave unticked in a queue are listed here."],
  },
  dropped: {
    title: "Dropped",
    hint: "Left out of the data set. Their files are untouched, and a class brings one back.",
    empty: ["Nothing is dropped", "Dropping leaves an image out of the data set, and never touches its file."],
  },
  map: { title: "Map", hint: "Images that look alike lie together. Click one for more like it, or draw a lasso to label many." },
  lasso: { title: "In the lasso", hint: `${BY_LABEL} ${PUT_RIGHT}`, empty: ["No image lies in the lasso", "Go back to the map, and draw around some."] },
  similar: { title: "More like this", hint: `The nearest images first. ${BY_LABEL}` },
  search: { hint: BY_LABEL, empty: ["Nothing has that name", "The search reads the names of files, folders and classes, and whole paths."] },
  annotator: { hint: `${BY_LABEL} Each shows this annotator's vote.`, empty: ["No such votes", "The tabs above show the others."] },
  class: {},
};

export const PARTS = {
  given: ["Given", "Labelled so in your files.", "No label of this class is unchecked"],
  predicted: ["Predicted", "Unlabelled, and predicted so.", "No image is predicted as this class"],
  answered: ["Answered", "Given or confirmed by you.", "No answer names this class"],
};

export const HINTS = {
  first: "A varied first batch. Select the images of one kind and give them a class, creating it as you go.",
  noSuspects: "No label looks wrong.",
  skipped: "The other suspects are skipped.",
  toggles: " A key starts from the image's own labels, not from the suggestion.",
  unflagged: "These are the least sure, grouped by their own label, and accepting confirms it.",
  byNames: "Some predictions are model-labelled from the class names. None counts until you accept it.",
  undone: "These are back as they were before.",
};

export const GROUPS = {
  unsorted: "No suggestion yet", unknown: "Unlike any class", alike: "Look-alikes", source: "This image", dropped: "Dropped",
  duplicates: "Near-duplicates", conflict: "Conflicting labels", leak: "In two splits",
  outlier: "Outliers", blank: "Blank", dark: "Dark", blurred: "Blurred", odd_size: "Oddly sized",
};

export const FLAWS = {
  outlier: "It is far from all other images.",
  blank: "It is nearly blank.",
  dark: "It is much darker than the others of its class.",
  blurred: "It is much less sharp than the others of its class.",
  odd_size: "Its size or shape is unusual for its class.",
};

export const SPLITS = { train: "Training", val: "Validation", test: "Test" };
