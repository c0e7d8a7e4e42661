//! What only MongoDB can do to us.

use mongodb::bson::Document;
use tokenweir_testkit::Server;

use crate::outages::wait_for_recovery;
use crate::support::*;

pub async fn writes_outlive_the_primary(server: &mut Server) {
    let Pair(a, b) =
        Pair::open(&format!("{}&w=1&readPreference=secondary", server.fresh_url())).await;
    fill(&a).await;
    server.kill_primary();
    wait_for_recovery(&b).await;
}

pub async fn a_dropped_database_is_set_up_again(server: &Server) {
    let url = server.fresh_url();
    let store = open(&url).await;
    fill(&store).await;
    let database = mongo_database(&url).await;
    database.drop().await.unwrap();
    assert_eq!(store.survey().await.unwrap().head, None);
    let rows = database.collection::<Document>("tokenweir_rows");
    assert!(rows.list_index_names().await.unwrap().contains(&"writer_1_seq_1".into()));
    fill(&store).await;
    assert_filled(&store).await;
}
