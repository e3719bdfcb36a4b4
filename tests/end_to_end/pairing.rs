//! Joining, leaving and being removed.

use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::Duration;

use crate::harness::*;

const REFUSED: &str = "wrong, used or expired";

#[test]
fn pair_waits_and_says_who_joined() {
    let [studio, laptop] = ["studio", "laptop"].map(Computer::start);
    let mut pair =
        studio.command(&["pair"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut printed = BufReader::new(pair.stdout.take().unwrap());
    let mut lines = printed.by_ref().lines().map(Result::unwrap);
    let code = lines.find_map(|line| Some(line.split_once("covey join ")?.1.to_owned())).unwrap();

    let (first, second) = code.split_once('-').unwrap();
    laptop.ok(&["join", first, second, "--address", &studio.status("listen")]);
    assert_says(std::io::read_to_string(printed).unwrap(), "laptop joined");
    assert!(pair.wait().unwrap().success());
}

#[test]
fn wrong_used_and_expired_codes_are_refused_alike() {
    let [studio, laptop, stranger] = ["studio", "laptop", "stranger"].map(Computer::start);
    let address = studio.status("listen");
    let refusal = |code: &str| stranger.fails(&["join", code, "--address", &address]);
    let wrong = |code: &str| if code == "0000-0000" { "1111-1111" } else { "0000-0000" };

    let code = studio.code();
    let message = refusal(wrong(&code));
    assert_says(&message, REFUSED);
    laptop.ok(&["join", &code, "--address", &address]);
    assert_eq!(refusal(&code), message, "used");

    let code = studio.json(&["pair", "--valid-for", "1"]);
    std::thread::sleep(Duration::from_millis(1100));
    assert_eq!(refusal(text(&code["code"])), message, "expired");

    let code = studio.code();
    (0..3).for_each(|_| assert_eq!(refusal(wrong(&code)), message));
    assert_eq!(refusal(&code), message, "after three wrong guesses");

    assert!(stranger.peers().is_empty());
    assert_eq!(studio.peers(), ["laptop"]);
}

#[test]
fn a_third_computer_is_known_to_both_whoever_shows_the_code() {
    let [mut studio, laptop] = mesh(["studio", "laptop"]);
    let [nas, mini] = ["nas", "mini"].map(Computer::start);
    nas.join(&laptop);
    studio.wait_for_peers(2);

    studio.down();
    laptop.join(&mini);
    wait_until("mini knows everyone", || mini.peers() == ["laptop", "nas", "studio (offline)"]);

    // With its sponsor gone, the newcomer has only its chain of Admits to show.
    drop((laptop, nas));
    studio.up();
    wait_until("the studio takes mini's word", || studio.peers().contains(&"mini".to_owned()));
}

#[test]
fn two_meshes_are_not_merged_by_accident() {
    let ([a, _b], [c, _d]) = (mesh(["a", "b"]), mesh(["c", "d"]));
    assert_says(c.fails(&["join", &a.code(), "--address", &a.status("listen")]), "covey leave");
    assert_eq!((a.peers(), c.peers()), (vec!["b".into()], vec!["d".into()]));
}

#[test]
fn peers_are_remembered_while_offline_and_reconnect_by_themselves() {
    let [mut studio, mut laptop] = mesh(["studio", "laptop"]);
    let _mock = painter(&studio, &laptop, 0.0);
    let id = studio.status("id");

    studio.kill();
    wait_until("the studio is missed", || laptop.peers() == ["studio (offline)"]);
    laptop.down();
    laptop.up();
    assert_eq!(laptop.peers(), ["studio (offline)"]);
    laptop.wait_for_model("paint", "studio");

    studio.up();
    laptop.wait_for_peers(1);
    assert_eq!(studio.status("id"), id);
}

#[cfg(target_os = "linux")]
#[test]
fn peers_find_each_other_again_at_new_addresses() {
    let mut lan = linux::Lan::new();
    let (mut studio, mut laptop) = (lan.computer("studio"), lan.computer("laptop"));
    laptop.ok(&["join", &studio.code()]);
    studio.down();
    laptop.down();
    lan.renumber(0, 101);
    lan.renumber(1, 102);
    studio.up();
    laptop.up();
    laptop.wait_for_peers(1);
}

#[test]
fn a_removed_computer_is_refused_by_all_and_learns_nothing_more() {
    let [studio, laptop, mut stolen] = mesh(["studio", "laptop", "stolen"]);
    let _mock = painter(&laptop, &stolen, 0.0);
    let old_id = stolen.status("id");
    stolen.down();
    studio.ok(&["remove", "stolen"]);
    laptop.wait_for_peers(1);
    laptop.ok(&["rename", "renamed"]);

    stolen.up();
    let refused = |peer: &serde_json::Value| peer["refuses_us"] == true;
    wait_until("both refuse it", || items(&stolen.json(&["peers"])).iter().all(refused));
    assert_eq!(stolen.peers(), ["laptop (offline)", "studio (offline)"]);
    assert_says(stolen.fails(&["image", "a key"]), "offline");

    // Nor can it bring a friend.
    let friend = Computer::start("friend");
    friend.join(&stolen);
    let refusals = || items(&friend.json(&["peers"])).iter().filter(|peer| refused(peer)).count();
    wait_until("both refuse the friend", || refusals() == 2);
    assert_eq!(studio.peers(), ["renamed"]);

    stolen.join(&studio);
    assert_ne!(stolen.status("id"), old_id);
    laptop.wait_for_peers(2);
}

#[test]
fn a_computer_that_left_can_join_again_and_keeps_its_data() {
    let [founder, laptop, nas] = mesh(["founder", "laptop", "nas"]);
    let _mock = painter(&founder, &laptop, 0.0);
    let job = founder.json(&["image", "before leaving"]);
    let old_id = founder.status("id");

    founder.ok(&["leave"]);
    assert!(founder.peers().is_empty());
    laptop.wait_for_peers(1);
    nas.wait_for_peers(1);

    founder.join(&nas);
    laptop.wait_for_peers(2);
    assert_ne!(founder.status("id"), old_id);
    let kept = founder.json(&["jobs", "show", text(&job["id"])]);
    assert!(std::fs::exists(text(&kept["outputs"][0])).unwrap());
    assert_eq!(laptop.json(&["image", "after"])["ran_on"][0], "founder");
}

#[test]
fn a_shared_name_is_never_guessed_at() {
    let [studio, first, _second] = mesh(["studio", "twin", "twin"]);
    assert_says(studio.fails(&["remove", "twin"]), "Use an id");
    studio.ok(&["remove", &first.status("id")[..8]]);
    assert_eq!(studio.peers(), ["twin"]);
}
