//! A token's life, across a cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use everturn_client::v1::{CreateTokenRequest, Right};
use everturn_client::{Client, Error, ErrorReason};
use futures::future::try_join_all;

use crate::edge::*;
use crate::world::*;

const TAKE_PART: &[Right] = &[Right::View, Right::Submit];

/// Opens a watch and a wait on a run that never ends, then calls `then`, and checks that both are cut off.
async fn assert_cut_off(holder: Client, then: impl Future<Output = Result<()>>) -> Result<()> {
    let session = holder.session(SESSION);
    let held = session.submit("hold").await?;
    let mut view = session.view().await?;
    let watch = async { view.until(|_| false).await.map(drop) };
    let (watched, waited, done) = tokio::join!(watch, session.wait(held.id), then);
    assert_refused(watched, ErrorReason::Unauthenticated);
    assert_refused(waited, ErrorReason::Unauthenticated);
    done
}

#[test]
fn a_token_works_at_once_on_every_node_and_ends_everywhere_when_revoked() {
    story(async {
        let mut world = World::secured(3).await?;
        let mut secrets = vec![ADMIN.to_owned()];
        for node in ["2", "3"] {
            let made = world.token("ours", "", TAKE_PART).await?;
            let revoke = async { Ok(world.holder("1", ADMIN, None).revoke_token(&made.token.unwrap().id).await?) };
            assert_cut_off(world.holder(node, &made.secret, None), revoke).await?;
            secrets.push(made.secret);
        }

        // A node that was down must not trust what it remembers.
        let made = world.token("ours", "", TAKE_PART).await?;
        world.holder("3", &made.secret, None).session(SESSION).snapshot().await?;
        world.cluster.node("3").stop().await?;
        world.holder("1", ADMIN, None).revoke_token(&made.token.unwrap().id).await?;
        world.cluster.node("3").start()?;
        let stale = world.holder("3", &made.secret, None).session(SESSION).snapshot().await;
        assert_refused(stale, ErrorReason::Unauthenticated);

        for node in &world.cluster.nodes {
            let files = std::fs::read_dir(&node.data_dir)?.filter_map(|file| std::fs::read(file.ok()?.path()).ok());
            let kept = files.fold(node.log(), |all, bytes| all + &String::from_utf8_lossy(&bytes));
            assert!(kept.contains("\"ada\""), "the tokens' records are among what is searched");
            assert!(!secrets.iter().any(|secret| kept.contains(&secret[secret.len() - 32..])), "a secret was kept");
        }
        Ok(())
    });
}

#[test]
fn a_token_that_expires_loses_its_open_calls_and_is_forgotten() {
    story(async {
        let world = World::secured(1).await?;
        let admin = world.holder("1", ADMIN, None);
        // On a busy machine a short lifetime can end before the calls are open.
        for seconds in (0..).map(|doublings| 1 << doublings) {
            let lifetime = Some(pbjson_types::Duration { seconds, nanos: 0 });
            let made = admin.create_token(CreateTokenRequest { lifetime, ..token_request(TAKE_PART) }).await?;
            match assert_cut_off(world.holder("1", &made.secret, None), async { Ok(()) }).await {
                Ok(()) => break,
                Err(early) => {
                    assert_refused(early.downcast::<Error>().map(Err::<(), _>)?, ErrorReason::Unauthenticated)
                }
            }
        }
        assert_eq!(admin.list_tokens().await?, []);
        Ok(())
    });
}

#[test]
fn tokens_made_side_by_side_on_several_nodes_are_all_kept() {
    story(async {
        let world = World::secured(3).await?;
        let admins = ["1", "2", "3"].map(|node| world.holder(node, ADMIN, None));
        let made = admins.iter().cycle().take(24).map(|admin| admin.create_token(token_request(TAKE_PART)));
        let made: BTreeSet<_> = try_join_all(made).await?.into_iter().map(|made| made.token.unwrap().id).collect();
        let listed: BTreeSet<_> = admins[2].list_tokens().await?.into_iter().map(|token| token.id).collect();
        assert!(made.len() == 24 && made.is_subset(&listed), "{made:?} {listed:?}");
        Ok(())
    });
}

#[test]
fn a_token_that_makes_no_sense_is_refused() {
    story(async {
        let world = World::secured(1).await?;
        let admin = world.holder("1", ADMIN, None);
        let lasting = |seconds| Some(pbjson_types::Duration { seconds, nanos: 0 });
        let requests = [
            token_request(&[]),
            token_request(&[Right::Unspecified]),
            CreateTokenRequest { session_id: SESSION.into(), ..token_request(&[Right::Administer]) },
            CreateTokenRequest { name: "a\nb".into(), ..token_request(TAKE_PART) },
            CreateTokenRequest { lifetime: lasting(-1), ..token_request(TAKE_PART) },
            CreateTokenRequest { lifetime: lasting(i64::MAX), ..token_request(TAKE_PART) },
        ];
        for request in requests {
            assert_refused(admin.create_token(request).await, ErrorReason::InvalidArgument);
        }
        let id = world.token("ours", "", TAKE_PART).await?.token.unwrap().id;
        admin.revoke_token(&id).await?;
        admin.revoke_token(&id).await?;
        assert_refused(admin.revoke_token("nothing").await, ErrorReason::TokenNotFound);
        assert_eq!(admin.list_tokens().await?, []);
        Ok(())
    });
}

#[test]
fn the_administrators_token_follows_its_file() {
    story(async {
        let mut world = World::secured(1).await?;
        world.write("admin-token", "weak")?;
        world.until_logged("1", "keeping the administrator's token as before").await;
        assert_refused(world.holder("1", "weak", None).status().await, ErrorReason::Unauthenticated);

        let next: String = ADMIN.chars().rev().collect();
        assert_cut_off(world.holder("1", ADMIN, None), async { world.write("admin-token", &next).map(drop) }).await?;
        world.holder("1", &next, None).status().await?;
        Ok(())
    });
}

#[test]
fn a_node_that_cannot_check_a_token_says_to_retry() {
    story(async {
        let mut world = World::secured(3).await?;
        let secret = world.token("ours", "", TAKE_PART).await?.secret;
        world.cluster.kill_all();
        world.cluster.node("3").wipe()?;
        // One is a member without a quorum, and the other is joining.
        for node in ["2", "3"] {
            world.cluster.node(node).start()?;
            until(async || status(world.get(node, "/livez")).await == Some(200)).await;
            assert_eq!(status(world.get(node, "/readyz")).await, Some(503));
            assert_eq!(status(world.run_request(node, SESSION, "hi").bearer_auth(&secret)).await, Some(503));
            assert_eq!(status(world.run_request(node, SESSION, "hi")).await, Some(401));
        }
        world.cluster.start().await?;
        assert_eq!(settled(world.run_request("3", SESSION, "hi").bearer_auth(&secret)).await, 200);
        Ok(())
    });
}
