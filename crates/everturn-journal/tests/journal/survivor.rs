use everturn_journal::{OpenError, Settings, ShardId, Survivor};
use futures::FutureExt;

use crate::support::disk::{Image, TestDisk};
use crate::support::{Cluster, eventually, session, write};

#[tokio::test]
async fn a_survivor_shows_its_whole_log_and_leaves_its_files_alone() {
    let mut cluster = Cluster::found(3, Settings { shards: 1, ..Settings::default() }).await;
    let (key, control) = (session("a"), cluster.journal(0).control().clone());
    eventually(async || control.write("catalog", 0, "kept".into()).await.ok()).await;
    cluster.commit(&key, write(0, "committed")).await;
    cluster.until_replicated().await;

    // The owner is left with an entry that it never learns the fate of.
    let (owner, image) = eventually(async || {
        cluster.cut_off(&[]);
        let (owner, tenure) = cluster.owner(&key).await;
        cluster.cut_off(&[owner]);
        assert!(tenure.commit(&key, write(1, "in doubt")).now_or_never().is_none());
        tenure.ended().await;
        let image = cluster.nodes[&owner].disk.image();
        image["log.intake"].windows(8).any(|bytes| bytes == b"in doubt").then_some((owner, image))
    })
    .await;
    let disk = TestDisk::holding(image.clone());
    let survivor = Survivor::open(cluster.host(owner, disk.clone())).await.unwrap();
    assert_eq!(survivor.shards(), [(ShardId(0), true)]);
    assert_eq!(survivor.document("catalog").unwrap(), Some((1, "kept".into())));
    assert_eq!(survivor.list(ShardId(0), None, 10).unwrap()[0].1.sequence, 2);
    let commits = survivor.commits(&key, 0, usize::MAX).unwrap();
    assert!(commits.iter().map(|commit| &commit.records).eq(["committed", "in doubt"]));
    drop(survivor);
    assert!(disk.image() == image);
    cluster.crash_all().await;
}

#[tokio::test]
async fn an_empty_directory_is_no_survivor() {
    let (cluster, disk) = (Cluster::plan(1, Settings::default()), TestDisk::holding(Image::new()));
    assert!(matches!(Survivor::open(cluster.host(0, disk.clone())).await, Err(OpenError::NoData { .. })));
    assert!(disk.image().is_empty());
}
