import "./App.css";
import { useEffect, useState } from "preact/hooks";
import { signOut } from "./api/client";
import { type Feed, useFeed } from "./api/feed";
import { ComputersPage } from "./computers/ComputersPage";
import { Diagnostics } from "./diagnostics/Diagnostics";
import { Status } from "./ui/Status";

const PAGES = [
  { name: "Diagnostics", hash: "#diagnostics", View: Diagnostics },
  { name: "Computers", hash: "#computers", View: ComputersPage },
] as const;

type Destination = (typeof PAGES)[number];

export function App() {
  const feed = useFeed();
  const page = usePage();
  return (
    <>
      <header class="top">
        <span class="brand">
          <img src="/icon.svg" alt="" width={26} height={26} />
          Covey
        </span>
        {feed.overview && (
          <nav>
            {PAGES.map(({ name, hash }) => (
              <a key={hash} href={hash} aria-current={hash === page.hash ? "page" : undefined}>
                {name}
              </a>
            ))}
          </nav>
        )}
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
        <Page feed={feed} page={page} />
      </main>
    </>
  );
}

function usePage(): Destination {
  const [hash, setHash] = useState(location.hash);
  useEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const page = PAGES.find((page) => page.hash === hash) ?? PAGES[0];
  useEffect(() => {
    document.title = `${page.name} · Covey`;
  }, [page]);
  return page;
}

function Page({ feed: { status, overview }, page: { View } }: { feed: Feed; page: Destination }) {
  if (status === "signed-out") return <SignIn />;
  return (
    <>
      {status === "reconnecting" && (
        <p class="notice warn">
          Covey is not answering{overview && ", so this page may be out of date"}. If it has
          stopped, run <code>covey up</code>; the page reconnects by itself.
        </p>
      )}
      {overview && <View overview={overview} />}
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
