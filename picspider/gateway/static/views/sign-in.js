// The form that trades a token for a cookie.

import { ask } from "../gateway.js";
import { html } from "../html.js";
import { useAction } from "../live.js";
import { Field, Outcome, submitted } from "../parts/basics.js";

export function SignInView() {
  const action = useAction();
  const signIn = (body) => action.run(() => ask("dashboard/session", { body }).then(() => location.reload()));
  return html`
    <main class="sign-in">
      <section>
        <h1 class="brand"><img src="static/icon.svg" alt="" />picspider</h1>
        <form onSubmit=${submitted(signIn)}>
          <${Field} label="Token" hint="Your team's, or the operator's." wide>
            <input name="token" type="password" autocomplete="current-password" required autofocus />
          <//>
          <button class="primary wide">Sign in</button>
        </form>
        <${Outcome} of=${action} />
      </section>
    </main>`;
}
