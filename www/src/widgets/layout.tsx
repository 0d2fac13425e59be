import type { ComponentChildren, JSX } from "preact";
import { useId, useLayoutEffect, useRef } from "preact/hooks";

interface CardProps {
  title: string;
  /** A few words on what it is for. */
  hint?: ComponentChildren;
  /** Controls beside the title. */
  aside?: ComponentChildren;
  class?: string;
  isBusy?: boolean;
  children: ComponentChildren;
}

/** A titled region of the page. */
export function Card({ title, hint, aside, isBusy, children, ...rest }: CardProps): JSX.Element {
  const id = useId();
  // When the focused control goes away, the keyboard keeps its place in the card.
  const card = useRef<HTMLElement>(null);
  const hadFocus = card.current?.contains(document.activeElement);
  useLayoutEffect(() => {
    if (hadFocus && document.activeElement === document.body) card.current!.focus({ preventScroll: true });
  });
  return (
    <section ref={card} tabIndex={-1} class={`card ${rest.class ?? ""}`} aria-labelledby={id} aria-busy={isBusy}>
      <div class="card-head">
        <div>
          <h2 id={id}>{title}</h2>
          {hint && <p class="hint">{hint}</p>}
        </div>
        {aside}
      </div>
      {children}
    </section>
  );
}

/** Figures that may be those of earlier input. If so they fade, and nothing in them can be used or exported. */
export function Result({ isStale, children }: { isStale: boolean; children: ComponentChildren }): JSX.Element {
  return (
    <div class="result" inert={isStale}>
      {children}
    </div>
  );
}

/** For a button that a click replaces with another, which the second half of a double click would press. */
export const firstClick =
  (act: () => void) =>
  ({ detail }: MouseEvent): void =>
    detail > 1 ? undefined : act();

interface FileChoiceProps {
  label: string;
  class: string;
  onFile: (file: File) => void;
  children: ComponentChildren;
}

/** Opens the system's choice of file. */
export function FileChoice({ label, onFile, children, ...rest }: FileChoiceProps): JSX.Element {
  function choose(input: HTMLInputElement): void {
    if (input.files?.[0]) onFile(input.files[0]);
    // Otherwise choosing the same file again, once it has been mended, would be no change.
    input.value = "";
  }
  return (
    <label class={`file-choice ${rest.class}`}>
      <input type="file" aria-label={label} onChange={(event) => choose(event.currentTarget)} />
      {children}
    </label>
  );
}

interface TextFieldProps {
  label: string;
  value: string;
  placeholder?: string;
  maxLength?: number;
  onText: (text: string) => void;
}

/** A line of literal text, which the browser neither corrects nor remembers. */
export function TextField({ label, onText, ...input }: TextFieldProps): JSX.Element {
  return (
    <label class="field">
      {label}
      <input
        {...input}
        class="mono"
        spellcheck={false}
        autocapitalize="off"
        autocomplete="off"
        onInput={(event) => onText(event.currentTarget.value)}
      />
    </label>
  );
}

/** A message, coloured by how much it matters. */
export function Note({
  tone,
  children,
}: {
  tone: "plain" | "warning" | "error";
  children: ComponentChildren;
}): JSX.Element {
  return (
    <p class={`note ${tone}`} role={tone === "error" ? "alert" : undefined}>
      {children}
    </p>
  );
}

interface ChoiceProps<Value> {
  label: string;
  value: Value;
  options: readonly (readonly [Value, string])[];
  onChoose: (value: Value) => void;
}

/** A labelled drop-down list. */
export function Select<Value>({ label, value, options, onChoose }: ChoiceProps<Value>): JSX.Element {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      <select id={id} onChange={(event) => onChoose(options[event.currentTarget.selectedIndex]![0])}>
        {options.map(([option, text]) => (
          <option selected={option === value}>{text}</option>
        ))}
      </select>
    </div>
  );
}

/** Radio buttons, drawn as one strip. */
export function Segments<Value>({ label, value, options, onChoose }: ChoiceProps<Value>): JSX.Element {
  const name = useId();
  return (
    <div class="segments" role="radiogroup" aria-label={label}>
      {options.map(([option, text]) => (
        <label>
          <input type="radio" name={name} checked={option === value} onChange={() => onChoose(option)} />
          {text}
        </label>
      ))}
    </div>
  );
}
