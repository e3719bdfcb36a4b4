//! A laptop with no models runs real jobs on a studio.

use serde_json::json;

use crate::harness::*;

#[cfg(target_os = "linux")]
#[test]
fn the_story_on_a_network_found_by_mdns_alone() {
    let mut lan = linux::Lan::new();
    let (studio, laptop) = (lan.computer("studio"), lan.computer("laptop"));
    // It shows no code, and must not get in the way.
    let bystander = lan.computer("bystander");
    laptop.ok(&["join", &studio.code()]);
    tell(&studio, &laptop);
    assert!(bystander.peers().is_empty());
}

#[test]
fn the_story_on_loopback_joined_by_address() {
    let [studio, laptop] = mesh(["studio", "laptop"]);
    tell(&studio, &laptop);
}

#[test]
fn the_demo_tells_it_on_one_computer() {
    let computer = Computer::stopped("any", Vec::new());
    assert_says(computer.fails(&["demo"]), "MB");
    let printed = computer.ok(&["demo", "--yes"]).stdout;
    for expected in ["made on the laptop", "→ studio", "laptop does not have", "/#code="] {
        assert_says(&printed, expected);
    }
    // The model is kept, so there is nothing to agree to.
    assert_eq!(computer.json(&["demo"])["job"]["ran_on"], json!(["studio"]));
}

fn tell(studio: &Computer, laptop: &Computer) {
    assert_eq!((laptop.peers(), studio.peers()), (vec!["studio".into()], vec!["laptop".into()]));
    studio.add_model(&whisper_tiny(), "whisper-tiny");
    studio.add_model(stand_in_image_model(), "stand-in");
    laptop.wait_for_model("stand-in", "studio");

    let memo = converted(laptop.path("memo.m4a"), 1, &["-ar", "44100", "-ac", "2"]);
    let transcribed = laptop.ok(&["transcribe", &memo]);
    assert_says(&transcribed.stdout, "made on the laptop, which has no models");
    assert_says(&transcribed.stderr, "% whisper-tiny on studio");

    let job = laptop.json(&["image", "a lighthouse at dusk", "-o", "a.png", "--size", "128x64"]);
    assert_eq!((&job["state"], &job["ran_on"]), (&json!("done"), &json!(["studio"])));
    assert!(text(&job["outputs"][0]).ends_with("a.png"));
    assert_eq!(covey_media::picture::dimensions(&laptop.path("a.png")).unwrap(), (128, 64));

    let why = laptop.json(&["why", text(&job["id"])]);
    let [chosen, out] = items(&why["candidates"]) else { panic!("{why}") };
    assert_eq!((&chosen["node"], &chosen["chosen"]), (&json!("studio"), &json!(true)));
    assert!(chosen["total_s"].as_f64().unwrap() > 0.0);
    assert_says(text(&out["reason"]), "laptop does not have stand-in");

    let advert = laptop.advert_of("studio");
    assert!(advert["hardware"]["memory_bytes"].as_u64() >= advert["free_memory_bytes"].as_u64());
    assert!(items(&advert["models"]).iter().all(|model| model["loaded"] == true), "{advert}");
    studio.wait_until_clean();
}
