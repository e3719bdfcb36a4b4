import "./App.css";
import { signOut } from "./api/client";
import { type Feed, useFeed } from "./api/feed";
import { Diagnostics } from "./diagnostics/Diagnostics";
import { Status } from "./ui/Status";

export function App() {
  const feed = useFeed();
  return (
    <>
      <header class="top">
        <span class="brand">
          <img src="/icon.svg" alt="" width={26} height={26} />
          Covey
        </span>
        <span role="status">
          {feed.status === "live" && <Status tone="good">Live</Status>}
          {feed.status === "reconnecting" && <Status tone="warn">Reconnecting…</Status>}
        </span>
        {feed.overview && (
          <button type="button" class="button" onClick={signOut}>
            Sign out
          </button>
        )}
      </header>
      <main>
        <Page feed={feed} />
      </main>
    </>
  );
}

function Page({ feed: { status, overview } }: { feed: Feed }) {
  if (status === "signed-out") return <SignIn />;
  return (
    <>
      {status === "reconnecting" && (
        <p class="notice warn">
          Covey is not answering{overview && ", so this page may be out of date"}. If it has
          stopped, run <code>covey up</code>; the page reconnects by itself.
        </p>
      )}
      {overview && <Diagnostics overview={overview} />}
    </>
  );
}

function SignIn() {
  return (
    <div class="sign-in">
      <h1>Sign in from a terminal</h1>
      <p>Run this on the computer where Covey is, and it opens this page for you.</p>
      <pre>covey open</pre>
      <p class="quiet">Each link works once, and only for a short time. There is no password.</p>
    </div>
  );
}
