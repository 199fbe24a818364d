use everturn_journal::{CommitError, OpenError, Settings, StorageError, Write};
use futures::FutureExt;

use crate::support::disk::{Image, TestDisk};
use crate::support::{Cluster, eventually, records, session, soon, write};

fn short_log() -> Settings {
    Settings { shards: 1, retained_log_bytes: 1 << 10, retained_log_entries: 2, ..Settings::default() }
}

fn holds(bytes: &[u8], text: &str) -> bool {
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

fn flip_every(text: &str, bytes: &mut [u8]) {
    assert!(holds(bytes, text));
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(text.as_bytes()) {
            bytes[at] ^= 1;
        }
    }
}

async fn assert_damaged(cluster: &Cluster, image: Image, case: &str) {
    let outcome = soon(cluster.open(0, TestDisk::holding(image))).await.err();
    assert!(matches!(outcome, Some(OpenError::Storage(StorageError::Damaged { .. }))), "{case}: {outcome:?}");
}

/// Writes until every running node has purged its log, and returns how many rounds that took.
async fn outrun_the_log(cluster: &Cluster) -> u64 {
    // The intake and a purged entry's pages are soon reused, so its text vanishes from both files.
    // Entries of one size take each other's pages, and a checkpoint fills the log without growing the state.
    let bulky = |expected, text| Write { checkpoint: Some(vec![0; 50 << 10].into()), ..write(expected, text) };
    let (marker, mut rounds) = ("the first entry", 0);
    cluster.commit(&session("marker"), bulky(0, marker)).await;
    for _ in 0..40 {
        cluster.write_round(rounds).await;
        rounds += 1;
    }
    let mut nudges = 1;
    eventually(async || {
        cluster.commit(&session("marker"), bulky(nudges, "nudge")).await;
        nudges += 1;
        let is_purged = |image: Image| !holds(&image["log.intake"], marker) && !holds(&image["log.redb"], marker);
        cluster.nodes.values().all(|node| is_purged(node.disk.image())).then_some(())
    })
    .await;
    rounds
}

#[tokio::test]
async fn a_replica_catches_up_by_snapshot_through_power_loss_at_every_step() {
    let mut cluster = Cluster::found(3, short_log()).await;
    cluster.until_replicated().await;
    let mut image = cluster.crash(2).await;
    let large = vec![7; 3 << 19];
    cluster.commit(&session("large"), write(0, large.clone())).await;
    let rounds = outrun_the_log(&cluster).await;

    for syncs in 0.. {
        let disk = TestDisk::holding(image);
        disk.fill_up_after(syncs);
        match soon(cluster.open(2, disk.clone())).await {
            Err(error) => assert!(matches!(error, OpenError::Storage(StorageError::Full { .. })), "{error}"),
            Ok(node) => {
                tokio::select! {
                    error = node.journal.failed() => assert!(matches!(error, StorageError::Full { .. }), "{error}"),
                    () = cluster.until_replicated() => {
                        cluster.nodes.insert(2, node);
                        break;
                    }
                }
                soon(node.journal.shutdown()).await;
            }
        }
        image = disk.power_off();
    }

    // Only the caught-up replica has this commit beside the node that then dies, so it must lead.
    let image = cluster.crash(2).await;
    assert!(image["shard-0.redb"].len() > large.len());
    cluster.start(2, image).await;
    let behind = cluster.crash(1).await;
    cluster.write_round(rounds).await;
    cluster.crash(0).await;
    cluster.start(1, behind).await;
    cluster.assert_rounds(rounds + 1).await;
    assert!(cluster.records(&session("large")).await == [large]);
}

#[tokio::test]
async fn a_wiped_node_rejoins_by_snapshot() {
    let mut cluster = Cluster::found(3, short_log()).await;
    let rounds = outrun_the_log(&cluster).await;
    for number in 0..3 {
        cluster.crash(number).await;
        cluster.start(number, Image::new()).await;
        cluster.until_replicated().await;
    }
    cluster.assert_rounds(rounds).await;
}

#[tokio::test]
async fn a_leader_with_no_room_for_a_snapshot_carries_on() {
    let mut cluster = Cluster::found(3, short_log()).await;
    let image = cluster.crash(2).await;
    let rounds = outrun_the_log(&cluster).await;
    let disks = [0, 1].map(|number| cluster.nodes[&number].disk.clone());
    for disk in &disks {
        *disk.refused_files.lock() = Some(0);
    }
    cluster.start(2, image).await;
    eventually(async || disks.iter().any(|disk| *disk.refused_files.lock() > Some(0)).then_some(())).await;
    cluster.write_round(rounds).await;
    assert!([0, 1].iter().all(|number| cluster.journal(*number).failed().now_or_never().is_none()));
}

#[tokio::test]
async fn a_purged_log_restarts_from_state_but_not_from_older_state() {
    let mut cluster = Cluster::found(1, short_log()).await;
    let older = cluster.nodes[&0].disk.image().remove("shard-0.redb").unwrap();
    let rounds = outrun_the_log(&cluster).await;
    let mut image = cluster.crash(0).await;
    cluster.start(0, image.clone()).await;
    cluster.assert_rounds(rounds).await;

    image.insert("shard-0.redb".into(), older);
    assert_damaged(&cluster, image, "older state").await;
}

#[tokio::test]
async fn a_full_disk_stops_the_node_and_loses_nothing() {
    let mut cluster = Cluster::found(1, Settings::default()).await;
    let key = session("a");
    cluster.commit(&key, write(0, "kept")).await;
    let (_, tenure) = cluster.owner(&key).await;
    cluster.nodes[&0].disk.fill_up_after(0);
    assert_eq!(soon(tenure.commit(&key, write(1, "lost"))).await, Err(CommitError::Deposed));
    let failure = soon(cluster.journal(0).failed()).await.to_string();
    assert!(failure.contains("free or add space"), "{failure}");
    assert!(tenure.head(&key).is_err());

    let image = cluster.crash(0).await;
    cluster.start(0, image).await;
    assert_eq!(records(&cluster.owner(&key).await.1, &key), ["kept"]);
}

#[tokio::test]
async fn a_missing_truncated_or_damaged_file_is_refused() {
    let cluster = Cluster::found(1, Settings { shards: 1, ..Settings::default() }).await;
    cluster.write_round(0).await;
    // Too large for the intake, so it takes what came before it to the log's redb file.
    cluster.commit(&session("large"), write(0, vec![0; 1 << 20])).await;
    cluster.commit(&session("last"), write(0, "in the intake")).await;
    cluster.journal(0).shutdown().await;
    let sound = cluster.nodes[&0].disk.image();
    assert_eq!(sound.len(), 6);
    let with = |name: &str, change: &dyn Fn(&mut Vec<u8>)| {
        let mut image = sound.clone();
        change(image.get_mut(name).unwrap());
        image
    };
    for name in sound.keys() {
        let mut missing = sound.clone();
        missing.remove(name);
        assert_damaged(&cluster, missing, name).await;
        assert_damaged(&cluster, with(name, &Vec::clear), name).await;
        assert_damaged(&cluster, with(name, &|file| file.truncate(file.len() / 8)), name).await;
        assert_damaged(&cluster, with(name, &|file| file.fill(0x55)), name).await;
    }
    for name in ["log.redb", "shard-0.redb"] {
        assert_damaged(&cluster, with(name, &|file| flip_every("round 0", file)), name).await;
    }
    let swapped = with("shard-0.redb", &|file| file.clone_from(&sound["control.redb"]));
    assert_damaged(&cluster, swapped, "another group's file").await;
}

#[tokio::test]
async fn damage_to_the_last_commit_is_not_taken_for_a_torn_write() {
    let cluster = Cluster::found(1, Settings { shards: 1, ..Settings::default() }).await;
    eventually(async || cluster.journal(0).control().sync().await.ok()).await;
    cluster.commit(&session("a"), write(0, "acknowledged")).await;
    let mut killed = cluster.nodes[&0].disk.image();
    flip_every("acknowledged", killed.get_mut("log.intake").unwrap());
    assert_damaged(&cluster, killed, "last commit").await;
}

#[tokio::test]
async fn a_rolled_back_directory_is_found_out_and_stays_refused() {
    // Only the leader that took the acknowledgements can tell, so elections must be rare.
    let election_max = std::time::Duration::from_secs(20);
    let mut cluster = Cluster::found(3, Settings { shards: 1, election_max, ..Settings::default() }).await;
    cluster.until_replicated().await;
    let (owner, _) = cluster.owner(&session(0)).await;
    let follower = (owner + 1) % 3;
    let older = cluster.crash(follower).await;
    cluster.start(follower, older.clone()).await;
    cluster.write_round(0).await;
    cluster.until_replicated().await;

    cluster.crash(follower).await;
    cluster.start(follower, older).await;
    let failure = soon(cluster.journal(follower).failed()).await.to_string();
    assert!(failure.contains("lost entries that this node acknowledged"), "{failure}");
    assert_damaged(&cluster, cluster.nodes[&follower].disk.image(), "restart").await;
    cluster.write_round(1).await;
}
