//! The bytes of every message. Nodes of one major version must read each other, so a line of
//! `golden.txt` changes only together with `VERSION`. A new message adds a line.

use std::fmt::{Debug, Write};

use covey_protocol::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

const NODE: NodeId = NodeId([1; 32]);
const ATTEMPT: AttemptId = AttemptId { job: JobId([2; 16]), number: 3 };

#[test]
fn messages_keep_their_bytes() {
    let mut lines = Lines::default();
    let record = |statement| Record { signer: NODE, statement, signature: [4; 64] };
    let proof = vec![record(Statement::Admit(NODE))];
    lines.add("hello-member", Hello { features: 0, purpose: Purpose::Member { proof } });
    lines.add("hello-pair", Hello { features: 1, purpose: Purpose::Pair { share: vec![5, 6] } });

    let addresses = vec!["192.0.2.1:7332".parse().unwrap(), "[2001:db8::1]:7332".parse().unwrap()];
    let contact = Contact { id: NODE, name: "studio".parse().unwrap(), addresses };
    let (spare_id, former_members) = (NodeId([7; 32]), vec![NodeId([8; 32])]);
    let contacts = vec![contact.clone()];
    lines.add(
        "introduction",
        Introduction { contact, spare_id, founder: NODE, alone: true, former_members },
    );
    let records = vec![record(Statement::Remove { member: NODE, survivors: vec![spare_id] })];
    lines.add("directory", Update::Directory(Directory { founder: NODE, records, contacts }));
    lines.add("advert", Update::Advert(advert()));

    let to_runner = |instruction| Request::Job(JobMessage::ToRunner(ATTEMPT, instruction));
    for task in tasks() {
        let name = format!("offer-{}", task.kind());
        let work = Work {
            engine: "e".into(),
            model: "m".into(),
            digest: "d".into(),
            task,
            has_input: true,
        };
        lines.add(&name, to_runner(Instruction::Offer { work, limit_s: Some(1.5) }));
    }
    lines.add("query", to_runner(Instruction::Query));
    lines.add("release", to_runner(Instruction::Release));

    let to_asker = |report| Request::Job(JobMessage::ToAsker(ATTEMPT, report));
    let segments = vec![Segment { start_s: 0.5, end_s: 1.0, text: "hi".into() }];
    let transcript = Some(Transcript { language: "en".into(), duration_s: 2.0, segments });
    let outcome = Outcome {
        transcript,
        files: vec![FileName::input()],
        notes: vec!["n".into()],
        busy_s: 3.0,
    };
    lines.add("done", to_asker(Report::Done(outcome)));
    lines.add("failed", to_asker(Report::Failed(Failure::new(FailureKind::Cancelled, "why"))));
    lines.add("declined", to_asker(Report::Declined { wait_s: 4.0 }));
    lines.add("unknown", to_asker(Report::Unknown));

    lines.add("activity", Request::Activity);
    lines.add("pause", Request::Control(Control::Pause));
    lines.add("resume", Request::Control(Control::Resume));
    lines.add("rename", Request::Control(Control::Rename("attic".parse().unwrap())));
    lines.add("answer", Answer::Err("no".into()));
    assert!(lines.0.lines().eq(include_str!("golden.txt").lines()), "they are now:\n{}", lines.0);
}

#[test]
fn a_list_item_from_a_newer_version_is_skipped() {
    let mut bytes = postcard::to_stdvec(&advert()).unwrap();
    let gpu_kind = bytes.windows(3).position(|window| window == b"gpu").unwrap() + 3;
    bytes[gpu_kind] = 99;
    let mut expected = advert();
    expected.hardware.gpus.clear();
    assert_eq!(postcard::from_bytes::<Advert>(&bytes).unwrap(), expected);
}

#[derive(Default)]
struct Lines(String);

impl Lines {
    fn add<T: Serialize + DeserializeOwned + PartialEq + Debug>(&mut self, name: &str, message: T) {
        let bytes = postcard::to_stdvec(&message).unwrap();
        assert_eq!(postcard::from_bytes::<T>(&bytes).unwrap(), message);
        writeln!(self.0, "{name} {}", hex::encode(bytes)).unwrap();
    }
}

fn tasks() -> [Task; 3] {
    [
        Task::Transcribe(TranscribeTask { language: Some("en".into()), duration_s: 2.0 }),
        Task::Image(ImageTask {
            prompt: "p".into(),
            negative_prompt: "n".into(),
            width: 64,
            height: 72,
            steps: 4,
            guidance: 1.5,
            strength: 0.5,
            seed: 9,
            count: 1,
        }),
        Task::Speak(SpeakTask { text: "t".into(), voice: None, speed: 1.0, format: "wav".into() }),
    ]
}

fn advert() -> Advert {
    let gpu = Gpu { name: "gpu".into(), kind: GpuKind::Intel, memory_bytes: 1, usable: true };
    let info = ModelInfo {
        id: "m".into(),
        kind: Kind::Image,
        digest: "d".into(),
        disk_bytes: 2,
        memory_bytes: 3,
        quality: 4,
        gflop_per_unit: 5.0,
        image_defaults: Some(ImageDefaults { width: 6, height: 7, steps: 8, guidance: 9.0 }),
    };
    let pace = Pace { load_s: 1.0, fixed_s: 2.0, per_unit_s: 3.0, samples: 4 };
    let holding = |stage| Holding {
        attempt: ATTEMPT,
        asker: NODE,
        engine: "e".into(),
        model: "m".into(),
        stage,
        remaining_s: 1.0,
        turn_s: 2.0,
    };
    let progress = Progress { stage: "s".into(), fraction: 0.5 };
    let running = Stage::Running { progress, gap: Some(Gap { starts_in_s: 1.0, length_s: 2.0 }) };
    Advert {
        name: "studio".parse().unwrap(),
        version: "v".into(),
        hardware: Hardware {
            system: "s".into(),
            architecture: "a".into(),
            processor: "p".into(),
            cores: 2,
            memory_bytes: 3,
            gpus: vec![gpu],
        },
        free_memory_bytes: 4,
        on_battery: true,
        standing: Standing::DiskFull,
        takes: Kind::ALL.into(),
        models: vec![ModelAdvert {
            info,
            engine: Engine::built_in(),
            loaded: true,
            pace,
            trouble: None,
        }],
        queue: [running, Stage::Queued, Stage::Finished].map(holding).into(),
    }
}
