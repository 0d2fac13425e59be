import type { ComponentChildren, JSX } from "preact";
import { useId } from "preact/hooks";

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
  return (
    <section class={`card ${rest.class ?? ""}`} aria-labelledby={id} aria-busy={isBusy}>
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
