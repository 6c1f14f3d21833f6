// The page is complete without this. It adds hiding a run, and reading values under the pointer.
const labels = document.querySelectorAll("nav label");
const readings = document.getElementById("readings");

for (const label of labels) {
  label.onchange = (event) => {
    for (const line of document.querySelectorAll(`figure [data-run="${label.dataset.run}"]`))
      line.classList.toggle("off", !event.target.checked);
  };
}

function moveMarker(line, index) {
  const point = line.querySelector("polyline").points[index];
  line.querySelector("circle").setAttribute("cx", point.x);
  line.querySelector("circle").setAttribute("cy", point.y);
}

for (const svg of document.querySelectorAll("figure svg")) {
  svg.onpointermove = (event) => {
    const x = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse()).x;
    readings.replaceChildren();
    for (const line of svg.querySelectorAll("g:not(.off)")) {
      const distances = Array.from(line.querySelector("polyline").points, (point) => Math.abs(point.x - x));
      const nearest = distances.indexOf(Math.min(...distances));
      const [where, value] = JSON.parse(line.dataset.readings)[nearest];
      const row = readings.appendChild(document.createElement("p"));
      row.className = line.getAttribute("class");
      row.textContent = `${labels[line.dataset.run].textContent}: ${value} at ${where} ${svg.parentNode.dataset.unit}`;
      moveMarker(line, nearest);
    }
    readings.hidden = !readings.hasChildNodes();
    readings.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - readings.offsetWidth - 20))}px`;
    readings.style.top = `${Math.max(0, Math.min(event.clientY + 14, innerHeight - readings.offsetHeight))}px`;
  };
  svg.onpointerleave = () => (readings.hidden = true);
}
