#include "tests/fuzz/scripts.h"

#include "tests/fuzz/fuzz.h"
#include "tests/support/daemon/wire_json.h"

#define LOOKUP(table) "['lookup',{'features':[{'table':'" table "','ids':[0,1,7,-1]}]}]"
#define SEARCH(table) "['topk',{'table':'" table "','k':3,'query_ids':[1,7]}]"
#define PREFETCH                                                                                   \
    "['prefetch',{'features':[{'table':'c','ids':[1,2,3,4,5,6,1],'lengths':[3,4],'pool':'sum'},"   \
    "{'table':'s','ids':[7,9]}],'bounds':'warn'}]"
#define ALLOC "['alloc',{'bytes':4096,'memory':'host'}]"

static const char *const scripts[] = {
    "[['hello',{}],['tables',{}],['stats',{}]]",
    "[['attach',{'tables':['d','s'],'layout':3,'again':true}]]",
    "[['lookup',{'features':[{'table':'d','ids':[0,3,3,-1,9],'offsets':[0,2,2,5],'pool':'sum',"
    "'weights':[1,0.5,2,1,1]},{'table':'c','ids':{'dtype':'int32','shape':[3],'data':[1,2,63]}}],"
    "'dtype':'float16','concat':true,'bounds':'error'}]]",
    "[['lookup',{'features':[{'table':'s','ids':[7,-2,5],'lengths':[1,2],'pool':'mean',"
    "'tile':true},{'table':'c','ids':[100],'pool':'max','offsets':[0,1],'tile':true}],'batch':5,"
    "'bounds':'ignore','dtype':'bfloat16'}]]",
    "[['lookup',{'features':[{'table':'d','pool':'sum'},{'table':'c','pool':'sum','part':0}],"
    "'jagged':{'ids':[7,8,1,2],'lengths':[1,1,2,0],'weights':[1,2,3,4],'parts':2}}],"
    "['prefetch',{'features':[{'table':'c','pool':'max'}],'jagged':{'ids':[1],'lengths':[0,1]}}],"
    "['lookup',{'ticket':1}]]",
    "[" PREFETCH ",['lookup',{'ticket':1,'batch':2,'concat':true}]]",
    "[" PREFETCH ",['update',{'table':'c','ids':[2],'values':[[1,2,3,4]]}],"
    "['delete',{'table':'s','ids':[7]}],['lookup',{'ticket':1}]]",
    "[" PREFETCH ",['drop',{'table':'s'}],['release',{'ticket':1}]]",
    "[['prefetch',{'features':[{'table':'c','ids':[9,10]}],'lock':false}]," LOOKUP("c") "]",
    "[['update',{'table':'s','ids':{'dtype':'uint64','shape':[2],'data':[1,1]},'op':'add',"
    "'values':{'dtype':'bfloat16','shape':[2,4],'data':[1,2,3,4,5,6,7,8]},'tags':[3,4]}]"
    "," LOOKUP("s") "," SEARCH("s") "]",
    "[['delete',{'table':'d','ids':[1,2]}],['update',{'table':'d','ids':[3],'tags':[-1]}]"
    "," LOOKUP("d") "," SEARCH("d") "]",
    "[['create',{'table':'n','dim':3,'rows':9,'row_type':'int4','placement':'cached',"
    "'policy':'lfu','fallback_id':1}],['update',{'table':'n','if_generation':1,'ids':[1],"
    "'values':[[1,2,3]]}]," LOOKUP("n") "," SEARCH("n") "]",
    "[['create',{'table':'n','dim':33,'keys':'sparse','cache_rows':2,'policy':'lru'}]"
    "," LOOKUP("n") ",['drop',{'table':'n','if_generation':1}]]",
    "[['load',{'table':'n','path':'t.txt','label_column':1,'skip_columns':[3],'header_lines':0,"
    "'decimal':'point'}],['labels',{'table':'n','ids':[1,-1]}],"
    "['labels',{'table':'n','names':['b','']}]]",
    "[['load',{'table':'n','path':'t.safetensors','all':true,'tensor':'r*',"
    "'ids_tensor':'none'}]]",
    "[" PREFETCH ",['create',{'table':'c','dim':4,'rows':9,'temporary':true}]," LOOKUP(
        "c") ","
             "['rename',{'tables':{'c':'s','d':'c'},'replace':true}],['lookup',{'ticket':1}]]",
    "[['load',{'table':'n','path':'t.npy','format':'npy','row_type':'int8'}]," SEARCH("n") "]",
    "[" PREFETCH ",['load',{'table':'s','path':'./t.safetensors','tensor':'rows','replace':true,"
    "'ids_tensor':'ids','tags_tensor':'tags'}],['lookup',{'ticket':1}]]",
    "[['delete',{'table':'d','ids':[5]}],['snapshot',{'table':'d','path':'out','replace':true}],"
    "['load',{'table':'n','path':'out'}]," LOOKUP("n") "]",
    "[['topk',{'table':'d','k':5,'queries':[[1,2,3,4],[0,0,0,0]],'metric':'cosine',"
    "'exclude':{'ids':[1,2,3],'offsets':[0,1,3]},'threshold':-0.5}]]",
    "[['topk',{'table':'s','k':70,'query_ids':[1,2],'query_table':'c','metric':'l2',"
    "'candidates':{'ids':[7,-2,7,5]},'filter':{'all':1,'any':3,'none':8}}]]",
    "[['topk',{'table':'c','k':2,'metric':'dot',"
    "'queries':{'dtype':'float64','shape':[4],'data':[1,2,3,4]}}]]",
    "[['get',{'table':'d','ids':[1,-1,99]}],['scan',{'table':'s','limit':1}],"
    "['scan',{'table':'d','cursor':null}]]",
    "[['create',{'table':'n','dim':1,'keys':'sparse','ttl_s':9,'max_rows':2,"
    "'attributes':{'p':'float','g':'string'}}],['update',{'table':'n','ids':[1,2,3],"
    "'values':[[1],[2],[3]],'attributes':{'p':[1,2,null],'g':['a','b','b']},'source':'a',"
    "'position':1}],['delete',{'table':'n','ids':[],'source':'a','position':2,'if_position':1}],"
    "['topk',{'table':'n','k':2,'queries':[[1],[2]],'query_offsets':[0,2],"
    "'where':{'$or':[{'p':{'$lt':3}},{'g':'b'}]},'boost':{'attribute':'p','weight':2},"
    "'group':{'attribute':'g','limit':1}}],['scan',{'table':'n','where':{'p':{'$exists':true}}}]]",
    "[['create',{'table':'n','dim':1,'keys':'string','cache_rows':2}],"
    "['update',{'table':'n','ids':['a','','b','a'],'values':[[1],[2],[3],[4]],'op':'add'}],"
    "['prefetch',{'features':[{'table':'n','pool':'sum'}],"
    "'jagged':{'ids':['a',null,'c'],'lengths':[1,2]}}],['delete',{'table':'n','ids':['a','c']}],"
    "['lookup',{'ticket':1}],['get',{'table':'n','ids':['b']}],['scan',{'table':'n'}],"
    "['topk',{'table':'n','k':3,'query_ids':['b'],'exclude':{'ids':['']},"
    "'candidates':{'ids':['a','b']}}]]",
    "[['load',{'table':'n','path':'t.txt','keys':'string'}],"
    "['snapshot',{'table':'n','path':'out','replace':true}],"
    "['load',{'table':'n','path':'out','replace':true}],"
    "['lookup',{'features':[{'table':'n','ids':['b','z']}]}]]",
    "[['create',{'table':'n','dim':1,'keys':'sparse','attributes':{'i':'int','f':'float',"
    "'s':'string','a':'int_set','b':'string_set'}}],['update',{'table':'n','ids':[1,2,1],"
    "'values':[[1],[2],[3]],'attributes':{'i':{'dtype':'int32','shape':[3],'data':[1,2,3]},"
    "'f':[0.5,null,2],'s':['a','',null],'a':[[2,1,2],[],null],'b':[['x'],null,['y','x']]}}],"
    "['update',{'table':'n','ids':[2,9],'attributes':{'b':[[],null]}}],"
    "['delete',{'table':'n','ids':[1]}],['snapshot',{'table':'n','path':'out','replace':true}],"
    "['load',{'table':'n','path':'out','replace':true,'attributes':{'b':'string_set','z':'int'}}],"
    "['get',{'table':'n','ids':[1,2]}],['tables',{}]]",
    "[" PREFETCH ",['load',{'table':'s','path':'t.safetensors','merge':true,'source':'a',"
    "'position':2,'if_position':0}],['lookup',{'ticket':1}]," SEARCH("s") "]",
    "[['create',{'table':'n/a','dim':4,'keys':'sparse','attributes':{'p':'int'}}],"
    "['create',{'table':'n/b','dim':4,'keys':'string'}],"
    "['load',{'table':'n','path':'delta','merge':true,'all':true,'tensor':'*'}]," LOOKUP("n/a") "]",
    "[['select',{'scores':[3,2,3,0.5,1],'k':2,'offsets':[0,0,3,5],'largest':false}],"
    "['select',{'scores':{'dtype':'float32','shape':[2,2],'data':[1,2,3,4]},'k':3,"
    "'sorted':false}]]",
    "[" ALLOC ",['lookup',{'features':[{'table':'d','ids':[1,2]}],'out':{'buffer':1,'offset':0}}],"
    "['lookup',{'features':[{'table':'c','out':{'buffer':1,'offset':256,'bytes':512},"
    "'ids':{'dtype':'int64','shape':[4],'buffer':1,'offset':0}}],'bounds':'warn'}],"
    "['free',{'buffer':1}]]",
    "[" ALLOC ",['topk',{'table':'d','k':4,'out':{'buffer':1,'offset':1024},"
    "'queries':{'dtype':'float16','shape':[2,4],'buffer':1,'offset':16}}],"
    "['select',{'scores':{'dtype':'float32','shape':[64],'buffer':1,'offset':1024},'k':9,"
    "'out':{'buffer':1,'offset':2048}}],['update',{'table':'c','ids':[5],"
    "'values':{'dtype':'float32','shape':[1,4],'buffer':1,'offset':1280}}]]",
};

const msgpack_object *scripts_all(void)
{
    static struct pack pack;
    static msgpack_zone zone;
    static msgpack_object all;
    if (pack.bytes > 0)
        return &all;
    pack_array(&pack, sizeof scripts / sizeof *scripts);
    for (size_t i = 0; i < sizeof scripts / sizeof *scripts; i++)
        wire_json_pack(&pack, scripts[i]);
    ck_assert(msgpack_zone_init(&zone, MSGPACK_ZONE_CHUNK_SIZE) &&
              unpack_message(pack.own, pack.own_bytes, &zone, &all));
    return &all;
}
