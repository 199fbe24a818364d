//! Lists that come a page at a time.

use futures::Stream;
use tonic::{Response, Status};

use crate::Error;
use crate::node::Node;
use crate::retry::Retry;

/// The items of every page. `turn` takes a page's items, and the cursor or token that `place` holds in the next request.
pub(crate) fn pages<'a, R: Clone + 'a, P: 'a, T: 'a, C: Default + PartialEq + 'a, F>(
    mut retry: Retry<'a>,
    mut request: R,
    list: impl Fn(Node, R) -> F + Copy + 'a,
    place: fn(&mut R) -> &mut C,
    turn: fn(P) -> (Vec<T>, C),
) -> impl Stream<Item = Result<T, Error>> + Unpin + 'a
where
    F: Future<Output = Result<Response<P>, Status>> + 'a,
{
    Box::pin(async_stream::try_stream! {
        loop {
            let (items, next) = turn(retry.call(request.clone(), list).await?);
            retry.served();
            for item in items {
                yield item;
            }
            if next == C::default() {
                break;
            }
            *place(&mut request) = next;
        }
    })
}
