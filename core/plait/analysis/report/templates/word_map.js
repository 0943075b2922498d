// Words reach the page only through textContent, so that none is ever read as markup.
const section = document.getElementById("words");
const [box, answer, map, found, data] = ["input", "output", "svg", ".found", "script"].map(
  (selector) => section.querySelector(selector),
);
const words = JSON.parse(data.textContent);

function find(typed) {
  const lower = typed.toLowerCase();
  return (
    words.find(([word]) => word === typed) ??
    words.find(([word]) => word.toLowerCase() === lower) ??
    words.find(([word]) => word.toLowerCase().startsWith(lower))
  );
}

// Neighbours crowd together, so a label that would cover another moves to the nearest free line.
function labels(entries) {
  const placed = [];
  return entries.map(([word, x, home]) => {
    const covers = (y) =>
      placed.some((p) => Math.abs(p.y - y) < 17 && Math.abs(p.x - x) < 5 * (p.length + word.length));
    let y = home;
    for (let n = 1; covers(y); n++) y = home + (n % 2 ? n : -n) * 3;
    placed.push({ x, y, length: word.length });
    const text = document.createElementNS(map.namespaceURI, "text");
    text.setAttribute("x", x);
    text.setAttribute("y", y);
    text.textContent = word;
    return text;
  });
}

function show() {
  const typed = box.value.trim();
  const entry = typed ? find(typed) : undefined;
  const near = entry ? entry[3].map((n) => words[n]) : [];
  map.classList.toggle("searched", Boolean(entry));
  found.replaceChildren(...labels(entry ? [entry, ...near] : []).reverse());
  answer.textContent = entry
    ? `${entry[0]}: ${near.map(([word]) => word).join(", ")}`
    : typed && "Not on the map. “plait predict” knows rarer words too.";
  map.parentElement.scrollLeft = entry
    ? (entry[1] / map.viewBox.baseVal.width) * map.clientWidth - map.parentElement.clientWidth / 2
    : 0;
}

box.addEventListener("input", show);
map.addEventListener("click", ({ target }) => {
  box.value = target.tagName === "text" ? target.textContent : "";
  show();
});
