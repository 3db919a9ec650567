const getElement = (id) => document.getElementById(id);
const { header, questionnaires } = JSON.parse(getElement("design").textContent);
const STORAGE_KEY = `listening-test-${header.study}`;
const DESCRIPTION_FIELDS = ["age", "gender", "headphones"];
const CLIP_NAMES = ["A", "B"];
const MIN_PLAYED_SECONDS = 1; // of each clip before an answer, or half of a clip that is shorter than 2 s

const players = CLIP_NAMES.map(() => new Audio());
const playButtons = [getElement("play-a"), getElement("play-b")];
const scoreButtons = [...getElement("scores").children];
let activeIndex = 0; // of the player that holds the current position
let loadedPair = null;
let hasLoadError = false;
let state = loadState() ?? createState();

// The state is stored after every change. `questionIndex` is -1 on the introduction, and the question count at the end.
function createState() {
  const idBytes = crypto.getRandomValues(new Uint8Array(6));
  return {
    listener: Array.from(idBytes, (byte) => byte.toString(16).padStart(2, "0")).join(""),
    description: {},
    questionnaireIndex: Math.floor(Math.random() * questionnaires.length),
    requestedIndex: null, // from the last link that was opened
    questionIndex: -1,
    trials: {}, // by questionnaire index and question index: { played: [boolean, boolean], score }
    isSaved: false,
  };
}

// A link selects its questionnaire once, so that a reload does not return to it from a later one.
function applyLink() {
  const index = Number(new URLSearchParams(location.search).get("questionnaire")) - 1;
  if (!(index in questionnaires) || index === state.requestedIndex) return;
  Object.assign(state, { requestedIndex: index, questionnaireIndex: index, questionIndex: -1 });
}

function loadState() {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY));
  } catch {
    return null; // `commitState` shows the warning.
  }
}

function commitState() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(state));
  } catch {
    getElement("storage-warning").hidden = false;
  }
  renderPage();
}

function getTrials() {
  const index = state.questionnaireIndex;
  return (state.trials[index] ??= questionnaires[index].map(() => ({ played: [false, false], score: null })));
}

function getTrial() {
  return getTrials()[state.questionIndex];
}

function findNextQuestionnaire() {
  const indices = questionnaires.map((_, offset) => (state.questionnaireIndex + offset) % questionnaires.length);
  return indices.find((index) => !state.trials[index]?.every((trial) => trial.score));
}

// Playback

async function loadSource(clipId) {
  const url = `audio/${clipId}.wav`;
  if (location.protocol === "file:") return url;
  // A browser cannot seek in a file from a host that lacks range requests, but it can in a blob.
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url}: HTTP status ${response.status}`);
  return URL.createObjectURL(await response.blob());
}

async function loadPair(pair) {
  loadedPair = pair;
  hasLoadError = false;
  for (const player of players) {
    URL.revokeObjectURL(player.src);
    player.removeAttribute("src");
    player.load();
  }
  if (!pair) return;
  try {
    const sources = await Promise.all(pair.map(loadSource));
    if (loadedPair !== pair) return sources.forEach((source) => URL.revokeObjectURL(source));
    players.forEach((player, index) => {
      player.src = sources[index];
      player.load();
    });
  } catch {
    if (loadedPair === pair) reportLoadError();
  }
}

function reportLoadError() {
  hasLoadError = true;
  renderPage();
}

function togglePlayback(index) {
  const previous = players[activeIndex];
  const player = players[index];
  if (!player.paused) return player.pause();
  previous.pause();
  if (player !== previous) player.currentTime = previous.ended ? 0 : previous.currentTime;
  activeIndex = index;
  player.play().catch((error) => error.name === "AbortError" || reportLoadError());
}

function recordPlayback(index) {
  const { played, duration } = players[index];
  const trial = getTrial();
  let playedSeconds = 0;
  for (let range = 0; range < played.length; range++) playedSeconds += played.end(range) - played.start(range);
  if (trial && !trial.played[index] && playedSeconds >= Math.min(MIN_PLAYED_SECONDS, duration / 2)) {
    trial.played[index] = true;
    commitState();
  }
}

// Rendering

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // A screen reader announces every assignment.
}

function renderQuestion(trial) {
  const isLoaded = players.every((player) => player.duration > 0);
  const unplayedNames = CLIP_NAMES.filter((_, index) => !trial.played[index]);
  setText(getElement("question-title"), `Pair ${state.questionIndex + 1} of ${getTrials().length}`);
  Object.assign(getElement("progress"), { max: getTrials().length, value: state.questionIndex });
  playButtons.forEach((button, index) => {
    button.disabled = !isLoaded;
    button.setAttribute("aria-pressed", !players[index].paused);
    setText(button, `${players[index].paused ? "Play" : "Pause"} ${CLIP_NAMES[index]}`);
  });
  const { currentTime, duration } = players[activeIndex];
  Object.assign(getElement("position"), { disabled: !isLoaded, value: currentTime / duration || 0 });
  scoreButtons.forEach((button, index) => {
    button.disabled = unplayedNames.length > 0;
    button.setAttribute("aria-pressed", trial.score === index + 1);
  });
  getElement("next").disabled = !trial.score;
  let status = unplayedNames.length ? `Listen to ${unplayedNames.join(" and ")} first.` : "Which do you prefer?";
  if (!isLoaded) status = "Loading…";
  if (hasLoadError) status = "The clips could not be loaded. Reload the page: your answers are kept.";
  setText(getElement("status"), status);
}

function renderPage() {
  const trial = getTrial();
  const pair = questionnaires[state.questionnaireIndex][state.questionIndex] ?? null;
  if (pair !== loadedPair) loadPair(pair);
  getElement("introduction").hidden = state.questionIndex >= 0;
  getElement("question").hidden = !trial;
  getElement("completion").hidden = state.questionIndex < getTrials().length;
  getElement("continue").hidden = findNextQuestionnaire() === undefined;
  for (const id of ["continue", "reset"]) getElement(id).disabled = !state.isSaved;
  setText(getElement("question-count"), String(getTrials().length));
  setText(getElement("save-status"), state.isSaved ? `Look for ${getFileName()} in your downloads.` : "");
  if (trial) renderQuestion(trial);
}

function renderDescription() {
  for (const field of DESCRIPTION_FIELDS) getElement(field).value = state.description[field] ?? "";
}

// Actions

function goToQuestion(questionIndex) {
  state.questionIndex = questionIndex;
  commitState();
  document.querySelector("main > :not([hidden]) h1").focus();
}

function getFileName() {
  return `answers-${state.listener}.json`;
}

function saveAnswers() {
  const answers = Object.fromEntries(
    Object.entries(state.trials)
      .map(([index, trials]) => [Number(index) + 1, trials.map((trial) => trial.score)])
      .filter(([, scores]) => scores.every(Boolean)),
  );
  const record = { ...header, listener: state.listener, saved: new Date().toISOString(), ...state.description, answers };
  const href = URL.createObjectURL(new Blob([JSON.stringify(record), "\n"], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href, download: getFileName() }).click();
  state.isSaved = true;
  commitState();
}

function handleKey(event) {
  if (!getTrial() || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  // Enter activates a focused button, except for a score that is already selected.
  if (event.key === "Enter" && event.target.matches("button:not(#scores [aria-pressed=true])")) return;
  const shortcuts = { a: playButtons[0], b: playButtons[1], enter: getElement("next"), backspace: getElement("back") };
  const button = shortcuts[event.key.toLowerCase()] ?? scoreButtons[Number(event.key) - 1];
  if (!button) return;
  event.preventDefault();
  if (scoreButtons.includes(button)) button.focus();
  button.click();
}

players.forEach((player, index) => {
  player.preload = "auto";
  player.addEventListener("error", reportLoadError);
  player.addEventListener("timeupdate", () => recordPlayback(index));
  for (const type of ["loadedmetadata", "play", "pause", "timeupdate"]) player.addEventListener(type, renderPage);
  playButtons[index].addEventListener("click", () => togglePlayback(index));
  document.body.append(player);
});
scoreButtons.forEach((button, index) =>
  button.addEventListener("click", () => {
    getTrial().score = index + 1;
    state.isSaved = false;
    commitState();
  }),
);
getElement("position").addEventListener("input", ({ target }) => {
  players[activeIndex].currentTime = target.value * players[activeIndex].duration;
});
getElement("introduction").addEventListener("input", ({ target }) => {
  state.description[target.id] = target.value.trim();
  state.isSaved = false;
  commitState();
});
getElement("introduction").addEventListener("submit", (event) => {
  event.preventDefault();
  goToQuestion(0);
});
getElement("next").addEventListener("click", () => goToQuestion(state.questionIndex + 1));
for (const id of ["back", "review"]) getElement(id).addEventListener("click", () => goToQuestion(state.questionIndex - 1));
getElement("save").addEventListener("click", saveAnswers);
getElement("continue").addEventListener("click", () => {
  state.questionnaireIndex = findNextQuestionnaire();
  goToQuestion(0);
});
getElement("reset").addEventListener("click", () => {
  if (!confirm("Remove these answers from this browser? Check first that the file was saved.")) return;
  state = createState();
  applyLink();
  renderDescription();
  goToQuestion(-1);
});
document.addEventListener("keydown", handleKey);
// Another tab changed the state. Without this, the next change here would overwrite its answers.
addEventListener("storage", () => {
  state = loadState() ?? state;
  renderDescription();
  renderPage();
});

applyLink();
renderDescription();
commitState();
