/** A message from the node, with its `commands` set as code. Nothing in it is read as markup. */
export function Message({ text }: { text: string }) {
  const parts = text.trim().split(/`([^`\n]+)`/);
  return (
    <span class="message">
      {parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
    </span>
  );
}
