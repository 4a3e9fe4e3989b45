// A click on a column's name sorts its table. The box above the table filters the rows: see its placeholder.
for (const table of document.querySelectorAll("table.sortable")) {
  const body = table.tBodies[0], rows = [...body.rows], heads = [...table.tHead.rows[0].cells];
  const [box, shown] = table.parentElement.previousElementSibling.children;
  const text = (row, column) => row.cells[column].textContent;
  const number = (row, column) => Number(text(row, column).replaceAll(",", "") || NaN);
  const names = new Intl.Collator(undefined, { numeric: true });

  heads.forEach((head, column) => head.addEventListener("click", () => {
    const sign = head.getAttribute("aria-sort") === "descending" ? 1 : -1;
    heads.forEach(other => other.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = (a, b) => {
      const difference = number(a, column) - number(b, column);
      return Number.isNaN(difference) ? names.compare(text(a, column), text(b, column)) : difference;
    };
    const sorted = document.createDocumentFragment();
    body.replaceChildren();
    for (const row of rows.toSorted((a, b) => sign * compare(a, b))) sorted.append(row);
    body.append(sorted);
  }));

  const condition = word => {
    const [, name, sign, value] = word.match(/^(\w+)([<>=])(-?[\d.]+)$/) ?? [];
    const column = heads.findIndex(head => head.textContent === name);
    if (column < 0) return row => heads.some((_, own) => text(row, own).toLowerCase().includes(word));
    return row => Math.sign(number(row, column) - value) === "<=>".indexOf(sign) - 1;
  };
  box.addEventListener("input", () => {
    const conditions = box.value.toLowerCase().split(/\s+/).filter(Boolean).map(condition);
    for (const row of rows) row.hidden = !conditions.every(holds => holds(row));
    shown.textContent = `${rows.filter(row => !row.hidden).length} of ${rows.length} rows`;
  });
}
