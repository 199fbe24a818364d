//! What a release stored opens, whole, in this one.
//!
//! Each archive in `released/` is a data directory of that release. It answered "flushed" and "logged", and was killed
//! while its model was being asked about "open".

use std::process::Command;

use everturn_client::Submit;

use crate::world::*;

#[test]
fn a_directory_of_the_first_release_can_be_backed_up_and_carries_on() {
    story(async {
        let mut world = World::stopped(1, echo, gated).await?;
        let archive = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/released/0.1.0.tar.gz");
        assert!(Command::new("tar").args(["-xzf", archive]).current_dir(world.cluster.dir()).status()?.success());
        let identity = std::fs::read(world.path("node-1/identity"))?;

        world.cli(&["backup", "-", "--data-dir", &world.path("node-1")]).await?.succeeded();
        assert_eq!(std::fs::read(world.path("node-1/identity"))?, identity);

        world.cluster.start().await?;
        assert_eq!(world.session().run(Submit::input("open").request_id("open")).await?, "re: open");
        world.session().run("later").await?;
        world.cluster.kill_all();
        world.cluster.start().await?;
        let expected = ["flushed", "logged", "open", "later"].map(|text| [text.into(), format!("re: {text}")]);
        assert_eq!(dialogue(&entries(&world.session()).await?), expected.concat());
        Ok(())
    });
}
