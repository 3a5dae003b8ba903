// List what is wrong with the page as it is laid out: too wide, text on text, text cut off, or labels too small.
() => {
  const SMALLEST = 10.5, SLIGHT = 3;
  const faults = [], texts = [];
  if (document.documentElement.scrollWidth > innerWidth) faults.push(`the page is ${document.documentElement.scrollWidth} wide`);

  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = document.createRange();
  for (let node; (node = walker.nextNode()); ) {
    const owner = node.parentElement, text = node.data.trim().slice(0, 40);
    if (!text || !owner.checkVisibility() || owner.closest("title, select, textarea")) continue;
    if (owner instanceof SVGTextElement) {
      const size = parseFloat(getComputedStyle(owner).fontSize) * owner.getScreenCTM().a;
      if (size < SMALLEST) faults.push(`"${text}" is ${size.toFixed(1)} px high`);
    }
    range.selectNodeContents(node);
    for (const box of range.getClientRects()) texts.push({ text, node, ...visiblePart(box, owner, text) });
  }

  function visiblePart({ left, right, top, bottom }, element, text) {
    let isPinned = false;
    for (; element !== document.body; element = element.parentElement) {
      const style = getComputedStyle(element);
      isPinned ||= style.position === "sticky";
      if (style.overflowX === "visible" || element.ownerSVGElement) continue;
      const frame = element.getBoundingClientRect();
      const isOutside = left < right && top < bottom && (left < frame.left - SLIGHT || right > frame.right + SLIGHT);
      if (isOutside && style.overflowX === "hidden" && style.textOverflow !== "ellipsis") faults.push(`"${text}" is cut off`);
      [left, right] = [Math.max(left, frame.left), Math.min(right, frame.right)];
      [top, bottom] = [Math.max(top, frame.top), Math.min(bottom, frame.bottom)];
    }
    return { left, right, top, bottom, isPinned };
  }

  texts.forEach((a, index) => {
    for (const b of texts.slice(index + 1)) {
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left), down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      // The rest of a table slides under its pinned column.
      if (across > SLIGHT && down > SLIGHT && a.node !== b.node && a.isPinned === b.isPinned) faults.push(`"${a.text}" is under "${b.text}"`);
    }
  });
  return [...new Set(faults)];
}
