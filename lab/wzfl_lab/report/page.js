// Under the pointer, reads out each line's nearest point. The page is complete without it.
const readout = Object.assign(document.createElement("table"), { id: "readout" });

function clear() {
  readout.remove();
  readout.replaceChildren();
  document.querySelectorAll(".nearest").forEach((dot) => dot.remove());
}

function read(line, x) {
  const points = [...line.querySelector("polyline").points];
  const distances = points.map((point) => Math.abs(point.x - x));
  const nearest = distances.indexOf(Math.min(...distances));
  const dot = line.appendChild(line.querySelector("circle").cloneNode());
  dot.classList.add("nearest");
  dot.setAttribute("cx", points[nearest].x);
  dot.setAttribute("cy", points[nearest].y);

  const row = readout.insertRow();
  for (const text of [line.dataset.name, ...line.dataset.readings.split(";")[nearest].split("|")]) {
    row.insertCell().textContent = text;
  }
  row.cells[0].style.color = line.style.color;
}

for (const chart of document.querySelectorAll("svg:has([data-readings])")) {
  chart.addEventListener("pointerleave", clear);
  chart.addEventListener("pointermove", ({ clientX, clientY }) => {
    clear();
    const { x } = new DOMPoint(clientX, clientY).matrixTransform(chart.getScreenCTM().inverse());
    chart.querySelectorAll("[data-readings]").forEach((line) => read(line, x));
    document.body.append(readout);
    readout.style.left = `${Math.min(clientX + 16, innerWidth - readout.offsetWidth - 24)}px`;
    readout.style.top = `${Math.min(clientY + 16, innerHeight - readout.offsetHeight - 8)}px`;
  });
}
